#include "formats/onnx/export/guards.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/transplant.h"
#include "ops/signs.h"

namespace supple::onnx {
namespace {

bool is_plain(Expr size) { return size.is_constant() || size.kind() == sym::Kind::symbol; }

/// Whether a runtime refuses the sizes that the op does, where `Slice` and `Pad` would clamp them.
bool checks_its_sizes(const Node& node) {
  return node.op != Op::slice && node.op != Op::pad && node.op != Op::iota &&
         node.regions.empty() && !has_trait(node.op, trait::effect);
}

/// Types the nodes again with no checks given, so that the copy learns only what its ops enforce.
void learn_from_ops(const Graph& graph, Transplant& copy) {
  Graph& learner = copy.graph();
  const auto stand_in = [&](Value value, const Type& type) {
    // An integer input would be a size of its own.
    const Type plain = type == scalar_type(DType::i64) ? Type{DType::i64} : copy(type);
    copy.assign(value, learner.add_input(strformat("value {}", learner.inputs().size()), plain));
  };
  for (const Input& input : graph.inputs()) {
    input.symbol ? void(copy.copy(input)) : stand_in(input.value, input.value.type());
  }
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    if (checks_its_sizes(node)) {
      copy.copy(node);
    } else {
      for (const Value result : node.results()) stand_in(result, result.type());
    }
  }
}

/// Whether the value stands in for one whose type only the source file knows.
bool is_opaque(const Source& source, Value value) {
  if (value.op() == Op::input) {
    const std::vector<Input>& inputs = value.graph().inputs();
    return source.stated_types.contains(std::ranges::find(inputs, value, &Input::value)->name);
  }
  const auto kept = source.kept.find(value.attributes().host);
  return kept != source.kept.end() &&
         kept->second.outputs[value.result()] == KeptNode::Output::opaque;
}

/// A copy of the tensor that reads `proof`.
Name tensor_after(Exporter& out, const Name& proof, Value tensor) {
  const DType dtype = tensor.dtype();
  const DType carrier = dtype == DType::bf16 ? DType::f32 : dtype;
  Name copy =
      out.cast(out.add("Expand", {out.cast(out[tensor], dtype, carrier), proof}), carrier, dtype);
  if (tensor.rank() == 0) copy = reshaped(out, copy, {1}, {});
  out.draft().annotate(copy, tensor.type());
  return copy;
}

/// The same for a value of any type: both ways of an `If` return it.
Name anything_after(Exporter& out, const Name& proof, Value value) {
  Catalogue& catalogue = out.draft().catalogue();
  Draft::Node branch{.op = "If",
                     .inputs = {out.cast(proof, DType::i64, DType::boolean)},
                     .outputs = {catalogue.new_name("checked")}};
  for (const char* way : {"then_branch", "else_branch"}) {
    const auto draft = std::make_shared<Draft>(catalogue);
    draft->add_output(out[value], catalogue.new_name("result"), "");
    branch.graphs.emplace_back(way, draft);
  }
  out.draft().add(branch);
  return branch.outputs[0];
}

}  // namespace

Type signature_of(const Input& input) {
  Type type = input.declared;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (is_plain(input.value.shape()[axis])) type.shape[axis] = input.value.shape()[axis];
  }
  return type;
}

Guards::Guards(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::read_size && !ops::is_never_negative(node.operands[0]))
      late_.push_back({strformat("0 <= {}", node.attributes.size), {}, node});
  }
  if (graph.checks().empty()) return;
  Transplant copy;
  learn_from_ops(graph, copy);
  for (const Input& input : graph.inputs()) {
    const Shape stated = signature_of(input).shape;
    for (size_t axis = 0; axis < stated.size(); ++axis) {
      const Expr declared = input.declared.shape[axis];
      if (declared != stated[axis] && is_plain(declared)) copy.fix(declared, copy(stated[axis]));
    }
  }
  for (const sym::Check& check : graph.checks()) {
    const auto [relation, left, right] = check.constraint;
    const Expr lhs = copy(left);
    const Expr excess = (lhs - copy(right)) * (relation == sym::Relation::expands ? lhs - 1 : 1);
    const size_t known = copy.graph().checks().size();
    copy.copy(check);
    if (copy.graph().checks().size() == known) continue;
    const bool is_early =
        !graph.is_region() && graph.is_known_at_entry(left) && graph.is_known_at_entry(right);
    (is_early ? early_ : late_)
        .push_back({to_string(check.constraint),
                    relation == sym::Relation::at_most ? Shape{excess} : Shape{excess, -excess}});
  }
  unassuming_ = std::move(copy.graph());
}

Name Guards::proof_of(Exporter& out, const std::vector<Condition>& conditions) {
  Sizes& sizes = out.sizes();
  Names excesses = {sizes.constants({0})};
  for (const Condition& condition : conditions) {
    for (const Expr excess : condition.excesses) excesses.push_back(sizes.vector({excess}));
    if (!condition.size) continue;
    const Name is_negative = out.add("Less", {out[condition.size], sizes.constants({0})});
    excesses.push_back(out.cast(is_negative, DType::boolean, DType::i64));
  }
  Name one = out.draft().catalogue().new_name("checked");
  out.draft().add(
      {.op = "Gather",
       .inputs = {sizes.constants({1}), out.add("Max", excesses)},
       .outputs = {one},
       .name = "the model needs " +
               join(conditions, " and ", [](const Condition& each) { return each.text; })});
  return one;
}

void Guards::add_stated_sizes(Exporter& out) {
  std::unordered_set<Expr> seen;
  for (const Input& input : out.graph().inputs()) {
    const Shape stated = signature_of(input).shape;
    Shape measured(stated.size(), 0);
    for (size_t axis = 0; axis < stated.size(); ++axis) {
      const Expr size = stated[axis];
      const bool defines_name =
          is_plain(size) && size == input.declared.shape[axis] && seen.insert(size).second;
      if (size.is_constant() || defines_name) continue;
      measured[axis] = out.graph().new_symbol();
      early_.push_back({strformat("axis {} of {} == {}", axis, input.name, size),
                        {measured[axis] - size, size - measured[axis]}});
    }
    out.sizes().bind_axes(input.name, measured);
  }
}

void Guards::guard_input(Exporter& out) {
  if (out.is_strict()) add_stated_sizes(out);
  if (early_.empty()) return;
  // The guards go on a value that every run computes, and an input is usually the smallest.
  const std::vector<Input>& inputs = out.graph().inputs();
  const auto bearer = std::ranges::find_if(inputs, [&](const Input& input) {
    return !out.readers(input.value).empty() && !is_opaque(out.source(), input.value);
  });
  if (bearer == inputs.end()) {
    late_.insert(late_.end(), early_.begin(), early_.end());
  } else {
    out.define(bearer->value, tensor_after(out, proof_of(out, early_), bearer->value));
  }
}

Name Guards::guarded_result(Exporter& out, Value value) {
  if (late_.empty()) return out[value];
  if (late_proof_.empty()) late_proof_ = proof_of(out, late_);
  const bool is_tensor = !value.type().is_list() && !is_opaque(out.source(), value);
  return (is_tensor ? tensor_after : anything_after)(out, late_proof_, value);
}

}  // namespace supple::onnx
