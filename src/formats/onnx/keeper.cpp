#include "formats/onnx/keeper.h"

#include <algorithm>

#include "formats/onnx/order.h"
#include "formats/onnx/versions.h"
#include "ops/known_values.h"

namespace supple::onnx {
namespace {

constexpr std::string_view plain_ops =
    "Abs Add And Cast CastLike Ceil Concat Constant ConstantOfShape Conv Cos Div Equal Erf Exp "
    "Expand Flatten Floor Gather Gelu Gemm Greater GreaterOrEqual Identity If IsNaN "
    "LayerNormalization Less LessOrEqual Log LogSoftmax Loop MatMul Max Min Mul Neg Not Or Pow "
    "Range ReduceMean ReduceSum Relu Reshape SequenceAt SequenceConstruct SequenceEmpty "
    "SequenceErase SequenceInsert SequenceLength ConcatFromSequence Shape Sigmoid Sin Size Slice "
    "Softmax Split SplitToSequence Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where Xor";

/// Calls `visit` on the node, and on each node of its subgraphs.
void for_each_node(const NodeProto& node, FunctionRef<void(const NodeProto&)> visit) {
  visit(node);
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const NodeProto& inner : attribute.graph->nodes) for_each_node(inner, visit);
  }
}

/// Calls `visit` on each name that the graph defines, but not on those of its subgraphs.
void for_each_name(const GraphProto& graph, FunctionRef<void(std::string_view)> visit) {
  for (const ValueInfo& input : graph.inputs) visit(input.name);
  for (const TensorProto& weight : graph.initializers) visit(weight.name);
  for (const NodeProto& node : graph.nodes) std::ranges::for_each(node.outputs, visit);
}

void refuse_external_data(const NodeProto& node) {
  for (const AttributeProto& attribute : node.attributes) {
    if ((attribute.tensor && attribute.tensor->is_external) ||
        (attribute.graph &&
         std::ranges::any_of(attribute.graph->initializers, &TensorProto::is_external))) {
      fail("it cannot be kept, as the attribute {} has external data", quote(attribute.name));
    }
  }
}

const Type placeholder{DType::u8};

}  // namespace

Keeper::Keeper(const Model& model, int64_t opset, Source& source)
    : model_(model), opset_(opset), source_(source) {
  source.domains.insert(model.domains.begin(), model.domains.end());
  for (const auto* values : {&model.graph.value_info, &model.graph.outputs}) {
    for (const ValueInfo& value : *values) stated_[value.name] = &value;
  }
  const auto reserve = [&](std::string_view name) { source.names.emplace(name); };
  for_each_name(model.graph, reserve);
  for (const NodeProto& outer : model.graph.nodes) {
    for_each_node(outer, [&](const NodeProto& node) {
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) for_each_name(*attribute.graph, reserve);
      }
    });
  }
}

bool Keeper::is_worth_converting(const NodeProto& node, std::span<const Datum> inputs) {
  static const std::vector<std::string_view> plain = split(plain_ops, ' ');
  if (!is_standard_domain(node.domain)) return false;
  if (node.op_type == "Dropout") return inputs.size() < 3;
  if (node.op_type == "BatchNormalization") {
    return node.outputs.size() == 1 && !inputs.empty() && inputs[0].value &&
           inputs[0].value.op() == Op::conv;
  }
  const auto holds_sizes = [](const Datum& input) {
    return !input.is_sequence() && (!input.value || ops::known_integers(input.value));
  };
  return std::ranges::count(plain, node.op_type) > 0 ||
         (!inputs.empty() && std::ranges::all_of(inputs, holds_sizes));
}

bool Keeper::can_keep(const NodeProto& node, int64_t opset, std::span<const Datum> inputs) const {
  // An older opset may lack a type that a newer one has.
  const auto may_be_new = [](const Datum& input) {
    return input.is_opaque || (input.value && input.value.dtype() == DType::bf16);
  };
  bool means_the_same = opset <= opset_ || !is_standard_domain(node.domain) ||
                        std::ranges::none_of(inputs, may_be_new);
  for_each_node(node, [&](const NodeProto& part) {
    if (function_for(model_, part) != nullptr) means_the_same &= opset == opset_;
    if (is_standard_domain(part.domain))
      means_the_same &= carries_over(part.op_type, opset, opset_);
  });
  return means_the_same;
}

std::vector<std::optional<Type>> Keeper::stated_types(const NodeProto& node,
                                                      const Graph& graph) const {
  std::vector<std::optional<Type>> types(node.outputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const auto found = stated_.find(node.outputs[i]);
    if (found == stated_.end()) continue;
    const ValueInfo& stated = *found->second;
    if (!stated.is_tensor || !stated.shape || !has_dtype(stated.data_type) ||
        stated.shape->size() > max_rank)
      continue;
    Type& type = types[i].emplace(dtype_from_onnx(stated.data_type));
    while (type.shape.size() < stated.shape->size()) type.shape.push_back(graph.new_symbol());
  }
  return types;
}

std::vector<Datum> Keeper::keep(Graph& graph, const NodeProto& node, int64_t opset,
                                std::span<const Datum> operands,
                                std::vector<std::optional<Type>> types) {
  if (!can_keep(node, opset, operands)) {
    const int64_t nearest = std::max(opset, oldest_export_opset);
    const bool would_suit = opset == nearest || carries_over(node.op_type, opset, nearest);
    fail("it cannot be kept, as it may differ between opset {} and opset {}{}", opset, opset_,
         would_suit && nearest != opset_ ? strformat("; try opset {}", nearest) : "");
  }
  for_each_node(node, [&](const NodeProto& part) {
    refuse_external_data(part);
    if (function_for(model_, part) != nullptr) source_.functions = only_fields(model_.bytes, {25});
  });
  KeptNode kept{.op = std::string(node.op_type),
                .name = std::string(node.name),
                .domain = std::string(is_standard_domain(node.domain) ? "" : node.domain),
                .fields = other_fields(node.bytes, {1, 2, 3, 4, 5})};
  // In a function, an attribute may be the caller's under another name.
  for (const AttributeProto& attribute : node.attributes)
    kept.fields += field(5, field(1, attribute.name) + other_fields(attribute.bytes, {1}));
  for (const std::string_view name : captures_of(node)) kept.captures.emplace_back(name);
  Values values;
  for (const Datum& operand : operands) {
    const Value value = as_value(graph, operand);
    if (kept.has_input.size() < node.inputs.size()) kept.has_input.push_back(bool(value));
    if (value) values.push_back(value);
  }
  types.resize(node.outputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    using enum KeptNode::Output;
    kept.outputs.push_back(types[i] ? typed : opaque);
    if (node.outputs[i].empty()) kept.outputs[i] = absent;
  }
  source_.ir_version = model_.ir_version;
  return add(graph, std::move(kept), std::move(values), types);
}

std::vector<Datum> Keeper::add(Graph& graph, KeptNode node, Values operands,
                               const std::vector<std::optional<Type>>& types) {
  if (types.empty()) return {};
  Attributes attributes{.host = std::make_shared<HostFunction>(node.op)};
  for (const std::optional<Type>& type : types)
    attributes.results.push_back(type.value_or(placeholder));
  source_.kept.emplace(attributes.host, std::move(node));
  std::vector<Datum> results;
  for (const Value result : graph.add(Op::host_call, std::move(operands), attributes).results())
    results.emplace_back(result).is_opaque = !types[result.result()];
  return results;
}

Datum Keeper::keep_weight(Graph& graph, const TensorProto& weight, TensorLoader& tensors) {
  source_.ir_version = model_.ir_version;
  return add(graph,
             {.name = std::string(weight.name),
              .fields = other_fields(weight.bytes, {4, 8, 9, 10, 13, 14}),
              .outputs = {KeptNode::Output::opaque},
              .weight_data = tensors.raw_bytes(weight)},
             {}, {std::nullopt})[0];
}

Datum Keeper::keep_input(Graph& graph, const ValueInfo& input) {
  source_.ir_version = model_.ir_version;
  source_.stated_types[std::string(input.name)] = only_fields(input.bytes, {2});
  Datum datum = graph.add_input(std::string(input.name), placeholder);
  datum.is_opaque = true;
  return datum;
}

Value Keeper::output(Graph& graph, const ValueInfo& output, const Datum& datum) {
  const Value value = as_value(graph, datum);
  if (!value) fail("it is an empty optional");
  const bool is_vague = !datum.is_sequence() && output.is_tensor && output.shape &&
                        std::ssize(*output.shape) == value.rank() &&
                        !graph.is_known_at_entry(element_count(value.shape()));
  if (datum.is_opaque || datum.items || is_vague)
    source_.stated_types[std::string(output.name)] = only_fields(output.bytes, {2});
  return value;
}

Value Keeper::as_value(Graph& graph, const Datum& datum) {
  if (!datum.items) return datum.value;
  if (datum.items->empty()) fail("it cannot be kept, as it reads an empty sequence");
  return add(graph,
             {.op = "SequenceConstruct",
              .has_input = std::vector(datum.items->size(), true),
              .outputs = {KeptNode::Output::opaque}},
             *datum.items, {std::nullopt})[0]
      .value;
}

}  // namespace supple::onnx
