#include "passes/lower/group_query_heads.h"

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

/// [..., heads, rows, columns] with the heads as two axes.
Shape split_heads(std::span<const Expr> shape, std::span<const Expr> groups) {
  return joined({shape.first(shape.size() - 3), groups, shape.last(2)});
}

/// The two sizes that the heads of `x` are merged from, if they come from a broadcast.
std::optional<Shape> repeated_heads(Value x) {
  if (x.op() != Op::reshape || x.operand(0).op() != Op::broadcast || x.rank() < 3 ||
      x.operand(0).rank() != x.rank() + 1)
    return std::nullopt;
  const Shape& whole = x.operand(0).shape();
  const Shape groups(whole.end() - 4, whole.end() - 2);
  const bool merges =
      whole == split_heads(x.shape(), groups) && element_count(groups) == x.shape().end()[-3];
  return merges ? std::optional(groups) : std::nullopt;
}

Value regroup(Value value) {
  if (value.op() != Op::attention) return {};
  const std::optional<Shape> groups = repeated_heads(value.operand(1));
  if (!groups || groups != repeated_heads(value.operand(2))) return {};
  Values operands = value.node().operands;
  for (Value& operand : operands) {
    if (!operand || operand.rank() < 3) continue;
    const Expr heads = operand.shape().end()[-3];
    if (heads != 1 && heads != element_count(*groups)) return {};
    const Shape shape = split_heads(operand.shape(), heads == 1 ? Shape{1, 1} : *groups);
    operand = ops::reshape(operand.op() == Op::reshape ? operand.operand(0) : operand, shape);
  }
  return ops::reshape(ops::apply(Op::attention, std::move(operands), value.attributes()),
                      value.shape());
}

}  // namespace

Graph group_query_heads(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return regroup(value); });
}

}  // namespace supple
