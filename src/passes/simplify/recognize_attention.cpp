#include "passes/simplify/recognize_attention.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/build.h"
#include "passes/pattern.h"

namespace supple {
namespace {

/// What stands between the product of queries and keys and the softmax.
struct Scores {
  Scaled product;
  Value bias;
  Value keep;
  double fill = 0;
  double cap = 0;
};

bool is_f32(Value value) { return value.dtype() == DType::f32 && !value.type().is_scalar(); }

/// Several biases, such as a position's and a mask, are summed first: all layers then share that.
std::optional<Scores> biased_scores(Value value, int biases = 3) {
  const Scaled plain = peel_scales(value);
  if (plain.value.op() == Op::matmul && is_f32(plain.value)) return Scores{plain};
  if (plain.value.op() == Op::tanh && std::isnormal(static_cast<float>(plain.scale)) &&
      plain.scale > 0) {
    const Scaled inner = peel_scales(plain.value.operand(0));
    if (inner.value.op() == Op::matmul && is_f32(inner.value))
      return Scores{.product = {inner.value, inner.scale * plain.scale}, .cap = plain.scale};
  }
  if (value.op() != Op::add || biases == 0) return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    const Value bias = value.operand(1 - side);
    std::optional<Scores> scores = biased_scores(value.operand(side), biases - 1);
    if (!scores || !is_f32(bias)) continue;
    scores->bias = scores->bias ? scores->bias + bias : bias;
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> masked_scores(Value value) {
  if (value.op() != Op::where) return biased_scores(value);
  for (size_t side = 1; side <= 2; ++side) {
    const std::optional<double> fill = real_constant(value.operand(3 - side));
    std::optional<Scores> scores = biased_scores(value.operand(side));
    if (!fill || !scores) continue;
    scores->keep = side == 1 ? value.operand(0) : ops::binary(Op::eq, value.operand(0), 0);
    scores->fill = *fill;
    return scores;
  }
  return std::nullopt;
}

Value attention(Value value) {
  if (value.op() != Op::matmul || !is_f32(value)) return {};
  Value weights;
  const Pattern softmax = Pattern(Op::softmax, {}).as(weights);
  const bool zero_nan =
      Pattern(Op::where, {{Op::is_nan, {softmax}}, 0, weights}).matches(value.operand(0));
  Value is_seen;
  if (!zero_nan && !softmax.matches(value.operand(0)) &&
      !Pattern(Op::where, {is_seen, softmax, 0}).matches(value.operand(0))) {
    return {};
  }
  if (is_seen && is_seen.rank() > 0 && is_seen.shape().back() != 1) return {};
  if (weights.attributes().axis != weights.rank() - 1 ||
      weights.type() != value.operand(0).type()) {
    return {};
  }
  const std::optional<Scores> scores = masked_scores(weights.operand(0));
  if (!scores) return {};

  const Scaled q = peel_scales(scores->product.value.operand(0));
  const Scaled k = peel_scales(scores->product.value.operand(1));
  // A mask may be larger than the product on any axis, and then spreads the queries and keys.
  Shape q_shape = weights.shape();
  Shape k_shape = k.value.shape();
  q_shape.back() = q.value.shape().back();
  k_shape.back() = weights.shape().back();
  const Value attended = ops::apply(
      Op::attention,
      {ops::broadcast(q.value, q_shape), ops::transpose(ops::broadcast(k.value, k_shape)),
       value.operand(1), scores->bias, scores->keep},
      {.scale = scores->product.scale * q.scale * k.scale,
       .cap = scores->cap,
       .fill = scores->fill,
       .zero_nan = zero_nan});
  if (!is_seen) return attended;
  // Weights of zero still give NaN in a column of values that are not all finite.
  return ops::where(is_seen, attended, ops::reduce(Op::reduce_sum, value.operand(1) * 0.0, {-2}));
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return attention(value); });
}

}  // namespace supple
