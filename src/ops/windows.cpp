#include "ops/windows.h"

#include <algorithm>

#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

Shape space_of(Value x) { return {x.shape().begin() + 2, x.shape().end()}; }

/// [batch, channels, ...] as [batch, groups, channels in a group, all the rest].
Value grouped(Value x, int64_t groups) {
  return reshape(
      x, {x.shape()[0], groups, sym::floor_div(x.shape()[1], groups), element_count(space_of(x))});
}

/// The weight as [groups, filters in a group, channels in a group * places in a window].
Value filter_matrices(Value weight, int64_t groups) {
  return reshape(weight, {groups, sym::floor_div(weight.shape()[0], groups),
                          element_count(std::span(weight.shape()).subspan(1))});
}

/// Swaps the two runs of `count` axes at the end.
Value swap_runs(Value x, int64_t count) {
  Axes axes = first_axes(x.rank());
  std::rotate(axes.end() - 2 * count, axes.end() - count, axes.end());
  return permute(x, std::move(axes));
}

/// The windows as [batch, groups, channels in a group * places in a window, windows].
Value patch_matrices(Value patches, int64_t count, int64_t groups) {
  const std::span<const Expr> shape = patches.shape();
  const Expr depth = sym::floor_div(shape[1], groups) * element_count(shape.last(count));
  return reshape(swap_runs(patches, count),
                 {shape[0], groups, depth, element_count(shape.subspan(2, count))});
}

Value zero_padded_windows(Value x, const Sliding& sliding) {
  return windows(x, sliding, literal(x.graph(), int64_t{0}));
}

}  // namespace

Attributes conv_attributes(const Sliding& sliding, int64_t groups) {
  return {.strides = sliding.strides,
          .pads = joined({sliding.before, sliding.after}),
          .dilations = sliding.dilations,
          .groups = groups};
}

Sliding sliding_of(const Node& conv) {
  const Attributes& at = conv.attributes;
  const auto middle = at.pads.begin() + std::ssize(at.strides);
  return {space_of(conv.operands[1]),
          at.strides,
          at.dilations,
          {at.pads.begin(), middle},
          {middle, at.pads.end()}};
}

Value windows(Value x, const Sliding& sliding, Value fill) {
  const int64_t first = x.rank() - sliding.rank();
  if (first < 0) fail("{} has too few axes for windows of [{}]", x.type(), join(sliding.size));
  for (int64_t i = 0; i < sliding.rank(); ++i)
    x = pad(x, first + i, sliding.before[i], sliding.after[i], fill);
  Axes order = first_axes(first);
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const int64_t axis = first + 2 * i;
    const Expr count = count_windows(x.graph(), x.shape()[axis], sliding.size[i],
                                     sliding.strides[i], sliding.dilations[i]);
    x = apply(Op::restride, {x},
              {.axis = axis,
               .shape = {count, sliding.size[i]},
               .strides = {sliding.strides[i], sliding.dilations[i]}});
    order.push_back(axis);
  }
  for (int64_t i = 0; i < sliding.rank(); ++i) order.push_back(first + 2 * i + 1);
  return permute(x, std::move(order));
}

Value sum_windows(Value windows, const Sliding& sliding, const Shape& space) {
  Graph& graph = windows.graph();
  Value places = ops::windows(numbered(graph, space), sliding, size(graph, element_count(space)));
  // Padding at the end may make room for windows that were never taken.
  for (int64_t i = 0; i < sliding.rank(); ++i)
    places = slice(places, i, 0, size_along(windows, i - 2 * sliding.rank()));
  return spread(windows, places, space);
}

Value expand_conv(Value x, Value weight, const Sliding& sliding, int64_t groups) {
  const Value patches = zero_padded_windows(x, sliding);
  const auto space = std::span(patches.shape()).subspan(2, sliding.rank());
  const Value columns = patch_matrices(patches, sliding.rank(), groups);
  return reshape(matmul(filter_matrices(weight, groups), columns),
                 joined({Shape{x.shape()[0], weight.shape()[0]}, space}));
}

Value conv_input_gradient(Value gradient, Value weight, const Sliding& sliding, int64_t groups,
                          const Shape& space) {
  const Value columns =
      matmul(transpose(filter_matrices(weight, groups)), grouped(gradient, groups));
  const Shape leading = {gradient.shape()[0], weight.shape()[1] * groups};
  const Value patches = reshape(columns, joined({leading, sliding.size, space_of(gradient)}));
  return sum_windows(swap_runs(patches, sliding.rank()), sliding, space);
}

Value conv_weight_gradient(Value gradient, Value x, const Sliding& sliding, int64_t groups) {
  Value patches = zero_padded_windows(x, sliding);
  for (int64_t axis = 2; axis < gradient.rank(); ++axis)
    patches = slice(patches, axis, 0, gradient.shape()[axis]);
  const Value products =
      matmul(grouped(gradient, groups), transpose(patch_matrices(patches, sliding.rank(), groups)));
  const Shape leading = {gradient.shape()[1], sym::floor_div(x.shape()[1], groups)};
  return reshape(sum(products, {0}), joined({leading, sliding.size}));
}

Value per_channel(Value vector, int64_t rank) {
  Shape shape(rank - 1, 1);
  shape[0] = element_count(vector.shape());
  return reshape(vector, std::move(shape));
}

}  // namespace supple::ops
