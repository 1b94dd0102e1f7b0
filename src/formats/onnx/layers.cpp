#include "formats/onnx/layers.h"

#include <utility>

namespace supple::onnx {

using namespace ops;

namespace {

/// With a scale that is a number.
Attention scaled(Attention attention) {
  const Expr depth = attention.q.shape()[3];
  if (!attention.scale && !depth.is_constant())
    attention.q = attention.q / sqrt(size(attention.q.graph(), depth));
  if (!attention.scale) attention.scale = depth.is_constant() ? 1 / std::sqrt(depth.constant()) : 1;
  return attention;
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1) fail("cannot split {} into {} heads", x.type(), heads);
  const Shape& shape = x.shape();
  return permute(reshape(x, {shape[0], shape[1], heads, sym::floor_div(shape[2], heads)}),
                 {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  const Shape& shape = x.shape();
  return reshape(permute(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Value repeat_heads(Value x, Expr heads) {
  const std::span<const Expr> shape = x.shape();
  if (shape[1] == heads) return x;
  x.graph().require({sym::Relation::at_most, 1, shape[1]}, [] { return "there are no key heads"; });
  const Shape groups = {shape[0], shape[1], sym::floor_div(heads, shape[1])};
  return reshape(broadcast(unsqueeze(x, 2), joined({groups, shape.subspan(2)})),
                 joined({Shape{shape[0], heads}, shape.subspan(2)}));
}

Value appended(Value past, Value x) { return past ? cat({past, x}, 2) : x; }

void Attention::add_bias(Value more) {
  if (more) bias = bias ? bias + cast(more, q.dtype()) : cast(more, q.dtype());
}

void Attention::keep_only(Value allowed) { keep = keep ? keep & allowed : allowed; }

Value Attention::query_positions(Value offset) const { return positions(q, 2) + offset; }
Value Attention::key_positions() const { return transpose(positions(k, 2)); }

Values Attention::stages() const {
  const Attention plain = scaled(*this);
  Values values = {matmul(widen(plain.q), transpose(widen(repeat_heads(k, q.shape()[1])))) *
                   plain.scale.value_or(1)};
  values.push_back(softcap > 0 ? tanh(values[0] / softcap) * softcap : values[0]);
  Value masked = bias ? values[1] + bias : values[1];
  if (keep) masked = where(keep, masked, fill);
  values.push_back(masked);
  Shape shape = masked.shape();
  const Expr keys = std::exchange(shape[3], 1);
  if (sinks) masked = cat({masked, broadcast(cast(sinks, masked.dtype()), shape)}, 3);
  const Value sees_nothing = eq(reduce(Op::reduce_max, masked, {3}), -INFINITY);
  values.push_back(
      slice(where(sees_nothing, 0, apply(Op::softmax, {masked}, {.axis = 3})), 3, 0, keys));
  return values;
}

Value Attention::result() const {
  const Expr heads = q.shape()[1];
  if (sinks) return cast(matmul(stages()[3], widen(repeat_heads(v, heads))), q.dtype());
  const Attention plain = scaled(*this);
  return apply(
      Op::attention,
      {plain.q, repeat_heads(k, heads), cast(repeat_heads(v, heads), q.dtype()), bias, keep},
      {.scale = plain.scale.value_or(1),
       .cap = std::max(softcap, 0.0),
       .fill = fill,
       .zero_masked = true});
}

Value rotate(Value x, Value cosines, Value sines, bool is_interleaved) {
  if (cosines.rank() != 3 || sines.rank() != 3)
    fail("{} cannot give the angles for {}", cosines.type(), x.type());
  const Expr pairs = cosines.shape()[2];
  const int64_t step = is_interleaved ? 2 : 1;
  const Value first = slice(widen(x), 3, 0, pairs, step);
  const Value second = slice(widen(x), 3, is_interleaved ? 1 : pairs, pairs, step);
  cosines = broadcast(unsqueeze(widen(cosines), 1), first.shape());
  sines = broadcast(unsqueeze(widen(sines), 1), first.shape());
  Shape shape = x.shape();
  shape[3] = 2 * pairs;
  const Values halves = {cosines * first - sines * second, sines * first + cosines * second};
  const Value turned =
      cast(is_interleaved ? reshape(stack(halves, 4), shape) : cat(halves, 3), x.dtype());
  const Expr rest = x.shape()[3] - 2 * pairs;
  return rest == 0 ? turned : cat({turned, slice(x, 3, 2 * pairs, rest)}, 3);
}

Values normalize_by_rms(Value x, int64_t axis, double epsilon) {
  const Value wide = widen(x);
  const Value power =
      apply(Op::mean, {wide * wide}, {.axes = axes_from(x, axis), .keep_dims = true});
  const Value scale = 1 / sqrt(power + epsilon);
  return {cast(wide * scale, x.dtype()), scale};
}

}  // namespace supple::onnx
