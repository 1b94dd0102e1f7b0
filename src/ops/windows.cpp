#include "ops/windows.h"

#include <algorithm>
#include <utility>

#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::ops {
namespace {

Shape space_of(Value x) { return {x.shape().begin() + 2, x.shape().end()}; }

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

/// A transposed convolution as ordinary ones. Along an axis of stride `s`, the outputs at `p`,
/// `p + s` and so on, which are phase `p`, see only every `s`th tap. Phases with as many taps as
/// each other are filters of one convolution, and no product is spent on a zero.
class Phases {
 public:
  Phases(Value x, const Sliding& sliding, int64_t groups)
      : x_(x), sliding_(sliding), groups_(groups) {}

  /// How many outputs it leaves out at the start of an axis, given the padding there. With a stride
  /// of 1, the padding need not be computed at all.
  [[nodiscard]] Expr left_out(int64_t axis, Expr padding) const {
    // Even an axis that has nothing else must still hold one window.
    const bool fits =
        padding.range().low >= 0 && sym::provably_less(2 * padding, sliding_.span(axis));
    return sliding_.strides[axis] == 1 && fits ? padding : 0;
  }

  static bool suits(const Sliding& sliding) {
    for (int64_t i = 0; i < sliding.rank(); ++i) {
      const Expr stride = sliding.strides[i];
      if (!stride.is_constant() || !sliding.size[i].is_constant() || stride.constant() < 1 ||
          sliding.size[i].constant() < 1 || (stride != 1 && sliding.dilations[i] != 1))
        return false;
    }
    return sliding.rank() <= 3;
  }

  /// All that any window touches, but for what is left out, with channels last.
  [[nodiscard]] Value convolve(Value weight) const {
    const int64_t rank = sliding_.rank();
    const Value parts = convolve_from(weight, 0);
    Axes order = {0};
    Shape shape = {x_.shape()[0]};
    for (int64_t i = 0; i < rank; ++i) {
      order.insert(order.end(), {1 + i, 2 + rank + i});
      shape.push_back(parts.shape()[1 + i] * sliding_.strides[i]);
    }
    order.insert(order.end(), {1 + rank, 2 + 2 * rank});
    shape.push_back(weight.shape()[1] * groups_);
    return reshape(permute(parts, std::move(order)), std::move(shape));
  }

 private:
  /// Gives [batch, places..., groups, phases..., filters in a group]. The weight's spatial axes
  /// before `axis` have become pairs of taps and phases.
  [[nodiscard]] Value convolve_from(Value weight, int64_t axis) const {
    if (axis == sliding_.rank()) return convolve_alike(weight);
    const int64_t stride = sliding_.strides[axis].constant();
    const int64_t size = sliding_.size[axis].constant();
    Values parts;
    for (const auto [first, end] :
         {std::array{int64_t{0}, size % stride}, {size % stride, stride}}) {
      const int64_t taps = divide_up(size - first, stride);
      if (first == end) continue;
      const int64_t along = 2 + 2 * axis;
      if (taps == 0) {
        Shape shape = parts[0].shape();
        shape[2 + sliding_.rank() + axis] = end - first;
        parts.push_back(full(x_, std::move(shape), 0));
        continue;
      }
      const Value picked = apply(
          Op::restride, {weight},
          {.axis = along, .shape = {taps, end - first}, .start = first, .strides = {stride, 1}});
      parts.push_back(convolve_from(flip(picked, along), axis + 1));
    }
    return cat(std::move(parts), 2 + sliding_.rank() + axis);
  }

  [[nodiscard]] Value convolve_alike(Value weight) const {
    const int64_t rank = sliding_.rank();
    const Expr channels = sym::floor_div(weight.shape()[0], groups_);
    Sliding sliding{.strides = Shape(rank, 1), .dilations = sliding_.dilations};
    Shape filters = {groups_};
    Axes order = {0};
    for (int64_t i = 0; i < rank; ++i) {
      sliding.size.push_back(weight.shape()[2 + 2 * i]);
      sliding.before.push_back(sliding.span(i) - 1 - left_out(i, sliding_.before[i]));
      sliding.after.push_back((sym::ceil_div(sliding_.size[i], sliding_.strides[i]) - 1) *
                                  sliding.dilations[i] -
                              left_out(i, sliding_.after[i]));
      filters.push_back(weight.shape()[3 + 2 * i]);
      order.push_back(4 + 2 * i);
    }
    filters.push_back(weight.shape()[1]);
    order.insert(order.end(), {2, 1});
    for (int64_t i = 0; i < rank; ++i) order.push_back(3 + 2 * i);
    weight =
        reshape(weight, joined({Shape{groups_, channels}, std::span(weight.shape()).subspan(1)}));
    weight = reshape(permute(weight, std::move(order)),
                     joined({Shape{element_count(filters), channels}, sliding.size}));
    const Value y = channels_last(apply(Op::conv, {x_, weight}, conv_attributes(sliding, groups_)));
    return reshape(y, joined({std::span(y.shape()).first(1 + rank), filters}));
  }

  Value x_;
  const Sliding& sliding_;
  int64_t groups_;
};

}  // namespace

Value channels_last(Value x) {
  Axes order = first_axes(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return permute(x, std::move(order));
}

Value channels_first(Value x) {
  Axes order = first_axes(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return permute(x, std::move(order));
}

Attributes conv_attributes(const Sliding& sliding, int64_t groups) {
  return {.strides = sliding.strides,
          .pads = joined({sliding.before, sliding.after}),
          .dilations = sliding.dilations,
          .groups = groups};
}

Value take_padding(Value x, Sliding& sliding) {
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    x = pad(x, x.rank() - sliding.rank() + i, std::exchange(sliding.before[i], 0),
            std::exchange(sliding.after[i], 0), literal(x.graph(), int64_t{0}));
  }
  return x;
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

Sliding rounded_up(Sliding sliding, std::span<const Expr> space) {
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const Expr span = (sliding.size[i] - 1) * sliding.dilations[i] + 1;
    const Expr stride = sliding.strides[i];
    const Expr reach = space[i] + sliding.before[i];
    const Expr last = sym::min(sym::ceil_div(reach + sliding.after[i] - span, stride),
                               sym::floor_div(reach - 1, stride));
    sliding.after[i] = sym::max(last * stride + span - reach, sliding.after[i]);
  }
  return sliding;
}

Value sum_windows(Value windows, const Sliding& sliding, const Shape& space) {
  Graph& graph = windows.graph();
  Value places = ops::windows(numbered(graph, space), sliding, size(graph, element_count(space)));
  // Padding at the end may make room for windows that were never taken.
  for (int64_t i = 0; i < sliding.rank(); ++i)
    places = slice(places, i, 0, size_along(windows, i - 2 * sliding.rank()));
  return spread(windows, places, space);
}

Value grouped(Value x, int64_t groups) {
  return reshape(
      x, {x.shape()[0], groups, sym::floor_div(x.shape()[1], groups), element_count(space_of(x))});
}

Value patch_matrices(Value patches, int64_t count, int64_t groups) {
  const std::span<const Expr> shape = patches.shape();
  const Expr depth = sym::floor_div(shape[1], groups) * element_count(shape.last(count));
  return reshape(swap_runs(patches, count),
                 {shape[0], groups, depth, element_count(shape.subspan(2, count))});
}

Value expand_conv(Value x, Value weight, const Sliding& sliding, int64_t groups) {
  const Value patches = windows(x, sliding, literal(x.graph(), int64_t{0}));
  const auto space = std::span(patches.shape()).subspan(2, sliding.rank());
  const Value columns = patch_matrices(patches, sliding.rank(), groups);
  return reshape(matmul(filter_matrices(weight, groups), columns),
                 joined({Shape{x.shape()[0], weight.shape()[0]}, space}));
}

Value conv_input_gradient(Value gradient, Value weight, const Sliding& sliding, int64_t groups,
                          const Shape& space) {
  if (Phases::suits(sliding)) {
    // A transposed convolution may want outputs that its padding at the end would cut off.
    Sliding cut = sliding;
    for (int64_t i = 0; i < sliding.rank(); ++i) {
      cut.after[i] = sym::simplify(gradient.shape()[2 + i] + sliding.span(i) - 1 -
                                   sliding.before[i] - space[i]);
    }
    const Phases phases(gradient, cut, groups);
    Value y = phases.convolve(weight);
    for (int64_t i = 0; i < sliding.rank(); ++i) {
      const Expr surplus = sliding.before[i] - phases.left_out(i, sliding.before[i]);
      y = pad(y, 1 + i, -surplus, space[i] + surplus - y.shape()[1 + i],
              literal(y.graph(), int64_t{0}));
    }
    return channels_first(y);
  }
  const Value columns =
      matmul(transpose(filter_matrices(weight, groups)), grouped(gradient, groups));
  const Shape leading = {gradient.shape()[0], weight.shape()[1] * groups};
  const Value patches = reshape(columns, joined({leading, sliding.size, space_of(gradient)}));
  return sum_windows(swap_runs(patches, sliding.rank()), sliding, space);
}

Axes all_but_channels(Value x) {
  Axes axes = first_axes(x.rank());
  std::erase(axes, 1);
  return axes;
}

Value per_channel(Value vector, int64_t rank) {
  Shape shape(rank - 1, 1);
  shape[0] = element_count(vector.shape());
  return reshape(vector, std::move(shape));
}

}  // namespace supple::ops
