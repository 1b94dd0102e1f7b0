#include "passes/lower_library_ops.h"

#include <cmath>

#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/expand.h"

namespace supple {
namespace {

Value matmul_by_sums(Value lhs, Value rhs) {
  const Value products = ops::unsqueeze(lhs, -1) * ops::unsqueeze(rhs, -3);
  return ops::apply(Op::reduce_sum, {products}, {.axes = {-2}});
}

Value attention_by_sums(const Values& operands, const Attributes& at) {
  Graph& graph = operands[0].graph();
  Value scores = matmul_by_sums(operands[0], ops::transpose(operands[1])) * at.scale;
  if (operands[3]) scores = scores + operands[3];
  if (operands[4]) scores = ops::where(operands[4], scores, ops::literal(graph, at.fill));
  Value weights = ops::expand_softmax(scores, -1);
  if (at.zero_masked) {
    const Value is_masked =
        ops::binary(Op::eq, ops::reduce(Op::reduce_max, scores, {-1}), -INFINITY);
    weights = ops::where(is_masked, ops::literal(graph, 0.0), weights);
  }
  if (at.zero_nan) {
    weights = ops::where(ops::apply(Op::is_nan, {weights}), ops::literal(graph, 0.0), weights);
  }
  return matmul_by_sums(weights, operands[2]);
}

/// The dtype in which scans, sorts and scatters work.
Value widest_of_kind(Value x) {
  return ops::cast(x, is_float(x.dtype()) ? computed_in(x.dtype()) : DType::i64);
}

/// A scatter along the middle of three axes, with one vector of positions.
Value flat_scatter(const Node& node) {
  const Attributes& at = node.attributes;
  const std::span<const Expr> shape = node.operands[0].shape();
  const auto indices = std::span(node.operands).subspan(2);
  Value position;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Expr size = shape[at.axis + i];
    Value index = ops::cast(indices[i], DType::i64);
    // Picking from 0, 1, 2... checks an index and wraps it.
    if (indices.size() > 1)
      index = ops::apply(Op::gather, {ops::iota(*node.graph, size), index}, {.wrap = at.wrap});
    position = position ? position * ops::size(*node.graph, size) + index : index;
  }
  const auto before = shape.first(at.axis);
  const auto after = shape.subspan(at.axis + indices.size());
  const Shape middle = position.shape();
  const auto as_three_axes = [&](Value x, std::span<const Expr> sizes) {
    return ops::reshape(widest_of_kind(x),
                        {element_count(before), element_count(sizes), element_count(after)});
  };
  const Value updates = ops::broadcast(node.operands[1], joined({before, middle, after}));
  const Value result =
      ops::apply(node.op,
                 {as_three_axes(node.operands[0], shape.subspan(at.axis, indices.size())),
                  as_three_axes(updates, middle), ops::reshape(position, {element_count(middle)})},
                 {.axis = 1, .wrap = at.wrap});
  return ops::reshape(result, node.types[0].shape);
}

Value lower(Value value) {
  const Op op = value.op();
  if (!has_trait(op, trait::library) || op == Op::convolve) return {};
  if (has_trait(op, trait::scatters)) return flat_scatter(value.node());
  if (op != Op::matmul && op != Op::attention)
    return ops::apply(op, {widest_of_kind(value.operand(0))}, value.attributes());
  const DType wide = computed_in(value.dtype());
  Values operands = value.node().operands;
  for (Value& operand : operands) {
    const bool is_mask = op == Op::attention && operand && operand.dtype() == DType::boolean;
    if (operand && !is_mask) operand = ops::cast(operand, wide);
  }
  if (wide == DType::f32) return ops::apply(op, operands, value.attributes());
  return op == Op::matmul ? matmul_by_sums(operands[0], operands[1])
                          : attention_by_sums(operands, value.attributes());
}

}  // namespace

Graph lower_library_ops(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    const Value wide = lower(value);
    return wide ? ops::cast(wide, value.dtype()) : wide;
  });
}

}  // namespace supple
