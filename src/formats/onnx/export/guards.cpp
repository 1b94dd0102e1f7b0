#include "formats/onnx/export/guards.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/transplant.h"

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

}  // namespace

Type signature_of(const Input& input) {
  Type type = input.declared;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (is_plain(input.value.shape()[axis])) type.shape[axis] = input.value.shape()[axis];
  }
  return type;
}

Guards::Guards(const Graph& graph) {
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
    if (!graph.is_known_at_entry(left) || !graph.is_known_at_entry(right)) continue;
    const Expr lhs = copy(left);
    const Expr excess = (lhs - copy(right)) * (relation == sym::Relation::expands ? lhs - 1 : 1);
    const size_t known = copy.graph().checks().size();
    copy.copy(check);
    if (copy.graph().checks().size() == known) continue;
    excesses_.push_back(excess);
    if (relation != sym::Relation::at_most) excesses_.push_back(-excess);
    conditions_.push_back(to_string(check.constraint));
  }
  unassuming_ = std::move(copy.graph());
}

Name Guards::guarded(Exporter& out, const Name& tensor, const Type& type) const {
  Sizes& sizes = out.sizes();
  Names excesses = {sizes.constants({0})};
  for (const Expr excess : excesses_) excesses.push_back(sizes.vector({excess}));
  const Name one = out.draft().catalogue().new_name("checked");
  out.draft().add({.op = "Gather",
                   .inputs = {sizes.constants({1}), out.add("Max", excesses)},
                   .outputs = {one},
                   .name = "the model needs " + join(conditions_, " and ")});
  const DType carrier = type.dtype == DType::bf16 ? DType::f32 : type.dtype;
  Name copy = out.cast(out.add("Expand", {out.cast(tensor, type.dtype, carrier), one}), carrier,
                       type.dtype);
  if (type.rank() == 0) copy = reshaped(out, copy, {1}, {});
  out.draft().annotate(copy, type);
  return copy;
}

}  // namespace supple::onnx
