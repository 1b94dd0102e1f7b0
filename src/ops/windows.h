// Sliding windows, and convolution and pooling in terms of them.
#pragma once

#include "ops/build.h"

namespace supple::ops {

/// How a window slides over the last axes of a tensor. Each list has one entry for each of those.
struct Sliding {
  Shape size;
  Shape strides;
  Shape dilations;
  Shape before;  ///< The padding at each end.
  Shape after;

  [[nodiscard]] int64_t rank() const { return std::ssize(size); }
  /// How many elements a window reaches over, along one of the axes.
  [[nodiscard]] Expr span(int64_t i) const { return (size[i] - 1) * dilations[i] + 1; }
};

/// A convolution's attributes, and back.
Attributes conv_attributes(const Sliding& sliding, int64_t groups);
Sliding sliding_of(const Node& conv);

/// [..., space...] as [..., windows..., places in a window...], with `fill` in the padding.
Value windows(Value x, const Sliding& sliding, Value fill);
/// `x` with the zeros that `sliding` asks for, which then asks for none.
Value take_padding(Value x, Sliding& sliding);
/// With the padding that lets a last window hang over the end, if it starts before the padding
/// there.
Sliding rounded_up(Sliding sliding, std::span<const Expr> space);
/// The transpose of `windows`: sums them back into `space`.
Value sum_windows(Value windows, const Sliding& sliding, const Shape& space);

// These take the operands of the `conv` op, with no bias, or the gradient of its result.
Value expand_conv(Value x, Value weight, const Sliding& sliding, int64_t groups);
/// This is also the transposed convolution.
Value conv_input_gradient(Value gradient, Value weight, const Sliding& sliding, int64_t groups,
                          const Shape& space);

/// [batch, channels, ...] as [batch, groups, channels in a group, all the rest].
Value grouped(Value x, int64_t groups);
/// Windows over `count` axes as [batch, groups, channels in a group * places in a window, windows].
Value patch_matrices(Value patches, int64_t count, int64_t groups);

/// [batch, channels, space...] as [batch, space..., channels], and back.
Value channels_last(Value x);
Value channels_first(Value x);

/// The other axes of [batch, channels, ...].
Axes all_but_channels(Value x);
/// A vector of channels, shaped to broadcast against [batch, channels, ...] of this rank.
Value per_channel(Value vector, int64_t rank);

}  // namespace supple::ops
