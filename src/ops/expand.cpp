#include "ops/expand.h"

#include <numbers>

#include "ir/promotion.h"
#include "ops/math.h"
#include "ops/quantize.h"
#include "ops/windows.h"

namespace supple::ops {
namespace {

Value gelu(Value x, bool approximate) {
  using std::numbers::sqrt2;
  if (!approximate) return x * normal_cdf(x);
  const Value inner = (x + x * x * x * 0.044715) * (sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (apply(Op::tanh, {inner}) + 1);
}

Value log_softmax(Value x, int64_t axis) {
  const Value shifted = x - reduce(Op::reduce_max, x, {axis});
  // Leaving the maximum's weight of 1 out of the sum keeps a result near 0 accurate.
  const Value is_highest = eq(shifted, 0);
  const Value ties = sum(cast(is_highest, x.dtype()), {axis});
  return shifted - log1p(sum(where(is_highest, 0, exp(shifted)), {axis}) + (ties - 1));
}

/// The first position of the extreme, or of a NaN if there is one.
Value arg_reduce(Op extreme, Value x, int64_t axis) {
  const Value is_extreme = apply(Op::eq, {x, reduce(extreme, x, {axis})});
  const Value wins = apply(Op::bit_or, {is_extreme, apply(Op::is_nan, {x})});
  const Value position = positions(x, axis);
  return reduce(Op::reduce_min, where(wins, position, size(x.graph(), x.shape()[axis])), {axis});
}

Values layer_norm(const Node& node, Value x) {
  Axes axes = first_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + node.attributes.axis);
  const auto [centre, variance] = Moments(x, axes);
  const Value scale = 1 / apply(Op::sqrt, {variance + node.attributes.epsilon});
  Value y = (x - centre) * scale;
  if (const Value weight = node.operands[1]) y = y * cast(weight, x.dtype());
  if (const Value bias = node.operands[2]) y = y + cast(bias, x.dtype());
  return {y, centre, scale};
}

Value conv(const Node& node, Value x) {
  const Value y = expand_conv(x, widen(node.operands[1]), sliding_of(node), node.attributes.groups);
  const Value bias = node.operands[2];
  return bias ? y + per_channel(bias, y.rank()) : y;
}

Values expand_widened(const Node& node) {
  const Attributes& at = node.attributes;
  const Value operand = node.operands[0];
  const auto x = [&] { return cast(operand, computed_in(node.types[0].dtype)); };
  switch (node.op) {
    case Op::relu: return {binary(Op::max, x(), 0)};
    case Op::sigmoid: return {1 / (exp(apply(Op::neg, {x()})) + 1)};
    case Op::gelu: return {gelu(x(), at.approximate)};
    case Op::softmax: return {expand_softmax(x(), at.axis)};
    case Op::log_softmax: return {log_softmax(x(), at.axis)};
    case Op::mean: return {mean(x(), at.axes)};
    case Op::conv: return {conv(node, x())};
    case Op::argmin: return {arg_reduce(Op::reduce_min, operand, at.axis)};
    case Op::argmax: return {arg_reduce(Op::reduce_max, operand, at.axis)};
    case Op::dequantize: return {expand_dequantize(node)};
    case Op::quantize: return {expand_quantize(node)};
    case Op::nibbles: return {expand_nibbles(node)};
    default: SUPPLE_ASSERT(node.op == Op::layer_norm);
  }
  return layer_norm(node, x());
}

}  // namespace

Value expand_softmax(Value x, int64_t axis) {
  const Value weights = exp(x - reduce(Op::reduce_max, x, {axis}));
  return weights * (1 / reduce(Op::reduce_sum, weights, {axis}));
}

Values expand(const Node& node) {
  Values results = expand_widened(node);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = reshape(cast(results[i], node.types[i].dtype), node.types[i].shape);
  }
  return results;
}

}  // namespace supple::ops
