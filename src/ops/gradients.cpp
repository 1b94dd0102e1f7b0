#include "ops/gradients.h"

#include <algorithm>
#include <cmath>

#include "ops/expand.h"
#include "ops/library.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

/// A weight with fewer elements than this has its pixels shared out too, in at most so many parts.
constexpr int64_t min_uncut_weight = 1 << 18;
constexpr int64_t max_pixel_parts = 8;

/// The windows of `x` that the gradient has an element for.
Value taken_windows(Value gradient, Value x, const Sliding& sliding) {
  Value patches = windows(x, sliding, literal(x.graph(), int64_t{0}));
  for (int64_t axis = 2; axis < gradient.rank(); ++axis)
    patches = slice(patches, axis, 0, gradient.shape()[axis]);
  return patches;
}

Value weight_gradient_by_products(Value gradient, Value x, const Sliding& sliding, int64_t groups) {
  const Value patches = patch_matrices(taken_windows(gradient, x, sliding), sliding.rank(), groups);
  const Shape leading = {gradient.shape()[1], sym::floor_div(x.shape()[1], groups)};
  return reshape(sum(matmul(grouped(gradient, groups), transpose(patches)), {0}),
                 joined({leading, sliding.size}));
}

/// With one filter for each channel there is no matrix, so it is a sum with lanes on the channels.
Value depthwise_weight_gradient(Value gradient, Value x, const Sliding& sliding) {
  const Value terms = taken_windows(gradient, x, sliding) *
                      reshape(gradient, joined({gradient.shape(), Shape(sliding.rank(), 1)}));
  return reshape(sum(terms, all_but_channels(gradient)),
                 joined({Shape{gradient.shape()[1], 1}, sliding.size}));
}

Values attention_gradients_by_products(const Values& operands, Value gradient,
                                       const Attributes& at) {
  const Value q = operands[0];
  const Value k = operands[1];
  const Value scores = AttentionMasks(operands, at).scores(matmul(q, transpose(k)), at);
  const Value is_blind = eq(reduce(Op::reduce_max, scores, {-1}), -HUGE_VAL);
  const Value weights = where(is_blind, 0, expand_softmax(scores, -1));
  const Value of_weights = matmul(gradient, transpose(operands[2]));
  const Value of_dots = weights * (of_weights - sum(weights * of_weights, {-1})) * at.scale;
  return {matmul(of_dots, k), matmul(transpose(of_dots), q), matmul(transpose(weights), gradient)};
}

}  // namespace

Value conv_weight_gradient(Value gradient, Value x, const Sliding& sliding, int64_t groups) {
  const Expr filters = gradient.shape()[1];
  if (groups > 1 && x.shape()[1] == groups && filters == groups)
    return depthwise_weight_gradient(gradient, x, sliding);
  const Expr weights = filters * sym::floor_div(x.shape()[1], groups) * element_count(sliding.size);
  if (x.dtype() != DType::f32 || sliding.rank() > 3 || !weights.is_constant() || weights == 0)
    return weight_gradient_by_products(gradient, x, sliding, groups);
  Attributes at = conv_attributes(sliding, groups);
  at.shape = sliding.size;
  at.size = std::clamp<int64_t>(min_uncut_weight / weights.constant(), 1, max_pixel_parts);
  const Value parts = apply(Op::filter_gradients, {channels_last(x), channels_last(gradient)}, at);
  return select(at.size == 1 ? parts : sum(parts, {0}), 0, 0);
}

Values attention_gradients(const Values& operands, Value gradient, double scale) {
  const Attributes at{.scale = scale, .fill = -HUGE_VAL};
  const auto leading = std::span(gradient.shape()).first(gradient.rank() - 2);
  Values spread = operands;
  for (Value& x : std::span(spread).first(3))
    x = broadcast(x, joined({leading, std::span(x.shape()).last(2)}));
  spread.resize(7);
  if (gradient.dtype() != DType::f32 || size_along(spread[0], -1) != size_along(spread[2], -1))
    return attention_gradients_by_products(spread, gradient, at);
  spread.push_back(gradient);
  const Value all = apply(Op::attention_gradients, spread, at);
  const Expr queries = size_along(spread[0], -2);
  const Expr keys = size_along(spread[1], -2);
  return {slice(all, -2, 0, queries), slice(all, -2, queries, keys),
          slice(all, -2, queries + keys, keys)};
}

Value gradients_by_products(Value value) {
  const Node& node = value.node();
  const Attributes& at = node.attributes;
  if (node.op == Op::attention_gradients)
    return cat(attention_gradients_by_products(node.operands, node.operands.back(), at), -2);
  if (node.op != Op::filter_gradients) return {};
  const auto middle = at.pads.begin() + std::ssize(at.shape);
  const Sliding sliding{
      at.shape, at.strides, at.dilations, {at.pads.begin(), middle}, {middle, at.pads.end()}};
  const Value gradient = channels_first(node.operands[1]);
  const Value total = unsqueeze(
      weight_gradient_by_products(gradient, channels_first(node.operands[0]), sliding, at.groups),
      0);
  return pad(total, 0, 0, at.size - 1, full(total, {}, 0));
}

}  // namespace supple::ops
