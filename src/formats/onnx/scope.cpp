#include "formats/onnx/scope.h"

#include <algorithm>

#include "formats/onnx/call.h"
#include "formats/onnx/inlining.h"
#include "formats/onnx/keeper.h"
#include "formats/onnx/lookup.h"
#include "formats/onnx/narrow_types.h"
#include "formats/onnx/order.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "sym/context.h"

namespace supple::onnx {
namespace {

std::string describe_node(const NodeProto& node) {
  const std::string_view name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return strformat("{} node {}", node.op_type, quote(name));
}

}  // namespace

Values Datum::sequence() const {
  if (items) return *items;
  if (!is_sequence()) fail("it needs a sequence");
  const int64_t length = fixed(value.type().length, "the length of this sequence");
  if (length == 0) return {};
  return value.graph().add(Op::unpack, {value}, {.size = length}).results();
}

Value Datum::tensor() const {
  if (is_opaque) fail("the type of a value is not known");
  if (narrow != nullptr) fail("the element type {} is not supported here", type_name(*this));
  if (is_sequence()) fail("a sequence cannot stand where a tensor must");
  if (!value) fail("an empty optional cannot stand where a tensor must");
  return value;
}

Scope::Scope(Session& session, Graph& graph)
    : session_(session), graph_(graph), opset_(session.model.opset) {}

Scope::Scope(Scope& caller, Graph& graph)
    : session_(caller.session_), graph_(graph), opset_(caller.opset_), depth_(caller.depth_ + 1) {
  check_depth(depth_);
}

void Scope::at(const std::string& place, FunctionRef<void()> work) {
  place_ = place;
  graph_.set_origin(place);
  at_place([&] { return place; }, work);
}

void Scope::define(std::string_view name, Datum datum) {
  if (!data_.emplace(name, std::move(datum)).second)
    fail("the value {} is defined twice", quote(name));
}

Datum Scope::find(std::string_view name) {
  if (const auto found = data_.find(name); found != data_.end()) return found->second;
  if (outer_ == nullptr) fail("the value {} is not defined before it is used", quote(name));
  Datum datum = outer_->find(name);
  if (region_ == nullptr) return datum;
  if (datum.is_opaque) fail("the type of {} is not known", quote(name));
  if (const auto named = session_.shapes_in_branch.find(datum.value);
      named != session_.shapes_in_branch.end())
    return expect_shape((*region_)[datum.value], named->second, "input " + quote(name));
  if (!datum.is_sequence())
    return {datum.value ? ops::settle((*region_)[datum.value]) : Value(), datum.narrow};
  Values items = datum.sequence();
  for (Value& item : items) item = (*region_)[item];
  return Datum(std::move(items));
}

std::vector<Datum> Scope::add(const GraphProto& proto) {
  for (const TensorProto& weight : proto.initializers) {
    at("initializer " + quote(weight.name), [&] {
      const bool is_kept = session_.keeper != nullptr && !has_dtype(weight.data_type);
      define(weight.name, is_kept ? session_.keeper->keep_weight(graph_, weight, session_.tensors)
                                  : load_datum(graph_, weight, session_));
    });
  }
  for (const NodeProto& node : proto.nodes)
    at(describe_node(node), [&] { add_node(resolved(node)); });
  std::vector<Datum> outputs;
  for (const ValueInfo& output : proto.outputs)
    at("output " + quote(output.name), [&] { outputs.push_back(find(output.name)); });
  return outputs;
}

std::vector<Datum> Scope::inline_graph(const GraphProto& proto, std::span<const Datum> arguments,
                                       ops::RegionBuilder* region) {
  const std::vector<ValueInfo> inputs = passed_inputs(proto);
  if (inputs.size() != arguments.size())
    fail("its graph takes {} inputs, but is given {}", inputs.size(), arguments.size());
  Scope inner(*this, region != nullptr ? region->graph() : graph_);
  inner.outer_ = this;
  inner.region_ = region;
  inner.attributes_ = attributes_;
  for (size_t i = 0; i < inputs.size(); ++i) inner.define(inputs[i].name, arguments[i]);
  return inner.add(proto);
}

std::vector<Datum> Scope::call_function(const FunctionProto& function, const NodeProto& node,
                                        std::span<const Datum> arguments) {
  const std::vector<ValueInfo>& inputs = function.body.inputs;
  if (arguments.size() > inputs.size())
    fail("it takes {} inputs, but is given {}", inputs.size(), arguments.size());
  std::vector<AttributeProto> attributes = node.attributes;
  attributes.insert(attributes.end(), function.defaults.begin(), function.defaults.end());
  Scope inner(*this, graph_);
  inner.attributes_ = attributes;
  if (function.opset > 0) inner.opset_ = function.opset;
  for (size_t i = 0; i < inputs.size(); ++i)
    inner.define(inputs[i].name, i < arguments.size() ? arguments[i] : Datum());
  return inner.add(function.body);
}

NodeProto Scope::resolved(NodeProto node) const {
  for (AttributeProto& attribute : std::exchange(node.attributes, {})) {
    if (attribute.reference.empty()) {
      node.attributes.push_back(std::move(attribute));
      continue;
    }
    const auto given = std::ranges::find(attributes_, attribute.reference, &AttributeProto::name);
    if (given != attributes_.end()) node.attributes.emplace_back(*given).name = attribute.name;
  }
  return node;
}

std::vector<Datum> Scope::inputs_of(const NodeProto& node) {
  std::vector<Datum> inputs;
  for (const std::string_view name : node.inputs)
    inputs.push_back(name.empty() ? Datum() : find(name));
  return inputs;
}

std::vector<Datum> Scope::convert(const NodeProto& node, std::vector<Datum> inputs) {
  const Converter* converter = find_converter(node);
  if (converter == nullptr || std::ranges::any_of(inputs, &Datum::is_opaque))
    fail("it has no converter for these inputs");
  const NarrowType* passed = passed_type(node, inputs);
  OnnxCall call(node, std::move(inputs), *this);
  std::vector<Datum> results = (*converter)(call).items;
  call.expect_all_read();
  for (Datum& result : results) {
    if (passed != nullptr) result = {wrapped(result.value, *passed), passed};
    // What holds it would be written as another type, so the node is better kept.
    if (result.narrow != nullptr && session_.keeper != nullptr)
      fail("the element type {} cannot be written", type_name(result));
  }
  for (size_t position = results.size(); position < node.outputs.size(); ++position) {
    if (!node.outputs[position].empty())
      fail("output {} ({}) is not supported", position, quote(node.outputs[position]));
  }
  return results;
}

std::vector<std::optional<Type>> Scope::infer_types(const NodeProto& node) {
  const int64_t known_symbols = graph_.sizes().symbol_count();
  const auto is_new = [&](Expr symbol) { return symbol.node().number >= known_symbols; };
  // Opsets disagree on how many windows such a pool has.
  const bool rounds_up = std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
    return attribute.name == "ceil_mode" && attribute.integers == Axes{1};
  });
  Guesser guesser;
  Session session{
      .model = session_.model, .tensors = session_.tensors, .guesser = guesser, .only_types = true};
  ops::RegionBuilder region(graph_);
  Scope inner(session, region.graph());
  inner.opset_ = opset_;
  inner.depth_ = depth_;
  inner.outer_ = this;
  inner.region_ = &region;
  inner.attributes_ = attributes_;
  std::vector<std::optional<Type>> types;
  for (const Datum& result : inner.convert(node, inner.inputs_of(node))) {
    std::optional<Type>& type = types.emplace_back();
    if (result.is_sequence() || !result.value || result.narrow != nullptr) continue;
    type = result.value.type().with_shape(result.value.shape());
    for (int64_t axis = 0; axis < type->rank(); ++axis) {
      Expr& size = type->shape[axis];
      if (std::ranges::any_of(sym::symbols_in(size), is_new) || (rounds_up && axis >= 2))
        size = graph_.new_symbol();
    }
  }
  return types;
}

std::vector<Datum> Scope::convert_or_keep(const NodeProto& node, std::vector<Datum> inputs) {
  Keeper& keeper = *session_.keeper;
  const bool could_keep = session_.may_keep;
  const auto attempt = [&](FunctionRef<void()> work) {
    const std::string origin = describe_node(node);
    bool has_worked = true;
    try {
      work();
    } catch (const Error& error) {
      rethrow_if_internal(error);
      has_worked = false;
    }
    session_.may_keep = could_keep;
    graph_.set_origin(origin);
    return has_worked;
  };
  const bool can_keep = keeper.can_keep(node, opset_, inputs);
  std::vector<Datum> results;
  if (!can_keep || Keeper::is_worth_converting(node, inputs)) {
    session_.may_keep = can_keep;
    if (attempt([&] { results = convert(node, inputs); })) return results;
  }
  std::vector<std::optional<Type>> types;
  if (!attempt([&] { types = infer_types(node); }) && depth_ == 0)
    types = keeper.stated_types(node, graph_);
  for (const std::string_view name : captures_of(node)) {
    // The subgraphs go by the file's names, which stand only in the outermost graph.
    if (depth_ > 0) fail("it cannot be kept, as it reads {} from outside", quote(name));
    inputs.push_back(find(name));
  }
  return keeper.keep(graph_, node, opset_, inputs, std::move(types));
}

void Scope::add_node(const NodeProto& node) {
  // Loops that are unrolled could make a small file into an endless graph.
  check_node_count(++session_.nodes_read);
  ++session_.guesser.progress;
  std::vector<Datum> results;
  if (const FunctionProto* function = function_for(session_.model, node)) {
    results = call_function(*function, node, inputs_of(node));
  } else if (session_.keeper != nullptr) {
    results = convert_or_keep(node, inputs_of(node));
  } else {
    results = convert(node, inputs_of(node));
  }
  for (size_t position = 0; position < node.outputs.size(); ++position) {
    if (node.outputs[position].empty()) continue;
    if (position >= results.size()) fail("its function has only {} outputs", results.size());
    Datum& result = results[position];
    if (result.value) result.value = ops::settle(result.value);
    define(node.outputs[position], std::move(result));
  }
}

bool Scope::guess(const Question& question, const std::string& doubt) const {
  if (question.decides_rank && avoids_guesses() && !sym::provably_holds(question.yes) &&
      !sym::provably_holds(question.no))
    fail("{}", doubt);
  return session_.guesser.answer(question, graph_, place_, doubt);
}

Shape Scope::sizes_in(Value value, Sign sign) {
  if (!is_integer(value.dtype())) fail("sizes must be integers, not {}", value.type());
  Shape sizes;
  if (const Tensor* tensor = constant_of(value)) {
    for (int64_t i = 0; i < tensor->element_count(); ++i)
      sizes.emplace_back(std::get<int64_t>(element_at(*tensor, i)));
    return sizes;
  }
  if (std::optional<Shape> known = ops::known_integers(value)) return std::move(*known);
  if (session_.may_keep) fail("its sizes depend on data");
  if (const auto read = read_sizes_.find(value); read != read_sizes_.end()) return read->second;
  const int64_t count = fixed(element_count(value.shape()), "the number of sizes in a tensor");
  if (count > 4 * int64_t{max_rank}) fail("{} holds too many sizes", value.type());
  for (int64_t i = 0; i < count; ++i) {
    const Value element = ops::cast(ops::select(ops::flatten(value), 0, i), DType::i64);
    if (const std::optional<Expr> known = ops::known_integer(element, {})) {
      sizes.push_back(*known);
    } else if (sign == Sign::nonnegative) {
      sizes.push_back(ops::read_size(element));
    } else {
      // Exporters write the ends of `int64_t` for "all the way", and sums of those would overflow.
      constexpr int64_t far = int64_t{1} << 48;
      const Expr above = ops::read_size(ops::clamp(element, 0, far));
      sizes.push_back(above - ops::read_size(-ops::clamp(element, -far, 0)));
    }
  }
  return read_sizes_[value] = sizes;
}

}  // namespace supple::onnx
