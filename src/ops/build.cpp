#include "ops/build.h"

#include <algorithm>

#include "ir/infer.h"
#include "sym/prove.h"

namespace supple::ops {
namespace {

/// No axis is this long. Exporters write the ends of `int64_t` to mean "all the way".
constexpr int64_t beyond_any_size = int64_t{1} << 60;

/// A slice bound counted from the front and clamped to [low, high].
Expr clamp_bound(Expr bound, Expr size, Expr low, Expr high) {
  if (bound.range().low >= beyond_any_size) return high;
  if (bound.range().high <= -beyond_any_size) return low;
  return sym::select(-bound, sym::max(bound + size, low), sym::min(bound, high));
}

/// The bound just after `bound`. After -1 comes the end, not 0.
Expr next_bound(Expr bound) {
  if (bound.range().low >= beyond_any_size || bound.range().high <= -beyond_any_size) return bound;
  return sym::select(-bound, sym::select(-bound - 1, bound + 1, beyond_any_size), bound + 1);
}

/// The length of `[begin:end]` on an axis. It mentions `size` as seldom as it can, or a chain of
/// slices would double the expression at each link.
Expr span_length(Expr begin, Expr end, Expr size) {
  if (begin.range().low >= beyond_any_size || end.range().high <= -beyond_any_size) return 0;
  const Expr stop = end.range().low >= beyond_any_size
                        ? size
                        : sym::select(-end, end + size, sym::min(end, size));
  if (begin.range().high <= -beyond_any_size) return sym::max(stop, 0);
  return sym::max(sym::select(-begin, sym::min(stop - size - begin, stop), stop - begin), 0);
}

Value without_axis(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return reshape(x, std::move(shape));
}

Value unless_same(bool same, Value x, Op op, Attributes attributes) {
  return same && x.type().kind == Type::Kind::tensor ? x : apply(op, {x}, std::move(attributes));
}

}  // namespace

Value apply(Op op, Values operands, Attributes attributes) {
  Graph& graph = operands.at(0).graph();
  return graph.add(op, std::move(operands), std::move(attributes));
}

Value constant(Graph& graph, Tensor value, Device device) {
  return graph.add(Op::constant, {}, {.device = device, .value = std::move(value)});
}

Value literal(Graph& graph, Number number) {
  const DType dtype = std::holds_alternative<double>(number) ? DType::f64 : DType::i64;
  return graph.add(Op::literal, {}, {.value = tensor_of(number, dtype)});
}

Value size(Graph& graph, Expr size) {
  return size.is_constant() ? literal(graph, size.constant())
                            : graph.add(Op::size, {}, {.size = size});
}

Value iota(Graph& graph, Expr size) { return graph.add(Op::iota, {}, {.size = size}); }

Value full(Value like, Shape shape, Number number) {
  return broadcast(constant(like.graph(), tensor_of(number, like.dtype()), like.type().device),
                   std::move(shape));
}

Expr size_along(Value x, int64_t axis) { return x.shape()[normalize_axis(axis, x.rank())]; }

Value positions(Value like, int64_t axis) {
  Shape shape(like.rank() - axis, 1);
  shape[0] = like.shape()[axis];
  const Value count =
      like.graph().add(Op::iota, {}, {.size = shape[0], .device = like.type().device});
  return reshape(count, std::move(shape));
}

Value cast(Value x, DType dtype) {
  return unless_same(x.dtype() == dtype, x, Op::cast, {.dtype = dtype});
}

Value reshape(Value x, Shape shape) {
  const bool same = x.shape() == shape;
  return unless_same(same, x, Op::reshape, {.shape = std::move(shape)});
}

Value permute(Value x, Axes axes) {
  const bool same = axes == first_axes(x.rank());
  return unless_same(same, x, Op::permute, {.axes = std::move(axes)});
}

Value broadcast(Value x, Shape shape) {
  const bool same = x.shape() == shape;
  return unless_same(same, x, Op::broadcast, {.shape = std::move(shape)});
}

Value slice(Value x, int64_t axis, Expr start, Expr size, int64_t step) {
  const bool same = start == 0 && step == 1 && size == size_along(x, axis);
  return unless_same(same, x, Op::slice,
                     {.axis = axis, .start = start, .size = size, .step = step});
}

Value slice_between(Value x, int64_t axis, Expr begin, Expr end, int64_t step) {
  if (step == 0) fail("a slice's step cannot be 0");
  step = std::clamp(step, -beyond_any_size, beyond_any_size);
  const Expr size = size_along(x, axis);
  const Expr low = step > 0 ? 0 : -1;
  const bool is_plain = step > 0 && begin.range().low >= 0 && begin.range().high <= INT32_MAX;
  const Expr first = is_plain ? begin : clamp_bound(begin, size, low, size + low);
  // Backwards, it takes what lies after `end` up to and including `begin`.
  const Expr distance = step > 0 ? span_length(begin, end, size)
                                 : span_length(next_bound(end), next_bound(begin), size);
  return slice(x, axis, first, sym::ceil_div(distance, std::abs(step)), step);
}

Value select(Value x, int64_t axis, Expr position) {
  return without_axis(slice(x, axis, position, 1), axis);
}

Shape completed(Value x, Shape sizes, Expr count) {
  const auto open = std::ranges::find(sizes, Expr(-1));
  if (open == sizes.end()) return sizes;
  *open = 1;
  const Expr known = element_count(sizes);
  x.graph().require({sym::Relation::at_most, 1, known},
                    [] { return "-1 could be any size beside a size of 0"; });
  *open = sym::floor_div(count, known);
  return sizes;
}

Value unpermute(Value x, const Axes& axes) {
  Axes inverse(axes.size());
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
  return permute(x, std::move(inverse));
}

Value flatten(Value x) { return reshape(x, {element_count(x.shape())}); }

Value flip(Value x, int64_t axis) {
  const Expr size = size_along(x, axis);
  return slice(x, axis, size - 1, size, -1);
}

Value pad(Value x, int64_t axis, Expr before, Expr after, Value fill) {
  const Expr size = size_along(x, axis);
  const Expr grown = size + sym::max(before, 0) + sym::max(after, 0);
  if (grown != size)
    x = apply(Op::pad, {x, fill}, {.axis = axis, .start = sym::max(before, 0), .size = grown});
  return slice(x, axis, sym::max(-before, 0), size + before + after);
}

Value cat(Values pieces, int64_t axis) {
  if (pieces.empty()) fail("there is nothing to join");
  if (pieces.size() == 1 && axis >= 0 && axis < pieces[0].rank()) return pieces[0];
  return apply(Op::cat, std::move(pieces), {.axis = axis});
}

Value tile(Value x, int64_t axis, Expr count) {
  Shape copies = x.shape();
  Shape merged = copies;
  copies.insert(copies.begin() + axis, count);
  merged[axis] = merged[axis] * count;
  return reshape(broadcast(unsqueeze(x, axis), std::move(copies)), std::move(merged));
}

Value stack(Values pieces, int64_t axis) {
  for (Value& piece : pieces) piece = unsqueeze(piece, axis);
  return cat(std::move(pieces), axis);
}

Value transpose(Value x) {
  Axes axes = first_axes(x.rank());
  if (x.rank() < 2) fail("cannot transpose {}", x.type());
  std::swap(axes.end()[-1], axes.end()[-2]);
  return permute(x, std::move(axes));
}

Value unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value matmul(Value lhs, Value rhs) {
  if (rhs.rank() == 1) return without_axis(matmul(lhs, unsqueeze(rhs, 1)), -1);
  if (lhs.rank() == 1) return without_axis(matmul(unsqueeze(lhs, 0), rhs), -2);
  return apply(Op::matmul, {lhs, rhs});
}

Value where(Value condition, Value x, Value y) { return apply(Op::where, {condition, x, y}); }

Value reduce(Op op, Value x, Axes axes) {
  return apply(op, {x}, {.axes = std::move(axes), .keep_dims = true});
}

}  // namespace supple::ops
