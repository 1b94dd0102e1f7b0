#include "passes/lower_library_ops.h"

#include <cmath>

#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/expand.h"
#include "ops/indexing.h"
#include "ops/math.h"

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

Value lower(Value value) {
  const Op op = value.op();
  if (!has_trait(op, trait::library) || op == Op::convolve) return {};
  if (has_trait(op, trait::scatters)) return ops::flat_scatter(value.node());
  if (op != Op::matmul && op != Op::attention)
    return ops::apply(op, {ops::widest_of_kind(value.operand(0))}, value.attributes());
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
