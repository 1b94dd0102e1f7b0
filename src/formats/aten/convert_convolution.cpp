// ATen's convolutions, their backward, and the ops that expose their windows.
#include <algorithm>

#include "formats/aten/call.h"
#include "ops/gradients.h"

namespace supple::aten {
namespace {

using namespace ops;

Shape space_of(Value x) {
  return {x.shape().begin() + std::min<int64_t>(x.rank(), 2), x.shape().end()};
}

Sliding sliding_of(AtenCall& call, Shape size) {
  const int64_t count = std::ssize(size);
  Sliding sliding{std::move(size), per_axis(call.sizes("stride"), count, 1),
                  per_axis(call.sizes("dilation"), count, 1)};
  const std::string rule = call.is_list("padding") ? "" : call.text("padding");
  sliding.before = sliding.after =
      per_axis(rule.empty() ? call.sizes("padding") : Shape(), count, 0);
  for (int64_t axis = 0; axis < count && rule == "same"; ++axis) {
    const Expr total = sliding.span(axis) - 1;
    sliding.before[axis] = sym::floor_div(total, 2);
    sliding.after[axis] = total - sliding.before[axis];
  }
  return sliding;
}

Value transposed(AtenCall& call, Value x, Value weight, const Sliding& sliding, int64_t groups) {
  Shape space = per_axis(call.sizes("output_padding"), sliding.rank(), 0);
  for (int64_t axis = 0; axis < sliding.rank(); ++axis) {
    space[axis] = space[axis] + (x.shape()[2 + axis] - 1) * sliding.strides[axis] -
                  2 * sliding.before[axis] + sliding.span(axis);
  }
  const Value y = conv_input_gradient(widen(x), widen(weight), sliding, groups, space);
  const Value bias = call.optional("bias");
  return cast(bias ? y + per_channel(bias, y.rank()) : y, x.dtype());
}

Converter convolution(bool is_transposed) {
  return [is_transposed](AtenCall& call) {
    call.ignore({"output_padding", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
    const Value weight = call.value("weight");
    const bool has_batch = call.input().rank() == weight.rank();
    const Value x = has_batch ? call.input() : unsqueeze(call.input(), 0);
    if (x.rank() != weight.rank()) fail("cannot convolve {} with {}", x.type(), weight.type());
    const Sliding sliding = sliding_of(call, space_of(weight));
    const int64_t groups = call.integer("groups", 1);
    const Value y =
        call.flag("transposed", is_transposed)
            ? transposed(call, x, weight, sliding, groups)
            : apply(Op::conv, {x, weight, call.optional("bias")}, conv_attributes(sliding, groups));
    return has_batch ? y : select(y, 0, 0);
  };
}

Values convolution_backward(AtenCall& call) {
  call.ignore({"bias_sizes", "output_padding"});
  const Value gradient = widen(call.input());
  const Value x = widen(call.value("input"));
  const Value weight = widen(call.value("weight"));
  const Sliding sliding = sliding_of(call, space_of(weight));
  const int64_t groups = call.integer("groups");
  Values results(3);
  if (call.flag("transposed")) {
    results[0] = apply(Op::conv, {gradient, weight}, conv_attributes(sliding, groups));
    for (int64_t axis = 2; axis < x.rank(); ++axis)
      results[0] = slice(results[0], axis, 0, x.shape()[axis]);
    results[1] = conv_weight_gradient(x, gradient, sliding, groups);
  } else {
    results[0] = conv_input_gradient(gradient, weight, sliding, groups, space_of(x));
    results[1] = conv_weight_gradient(gradient, x, sliding, groups);
  }
  results[2] = flatten(sum(gradient, all_but_channels(gradient)));
  call.ignore({"output_mask"});
  for (Value& result : results) result = cast(result, call.input().dtype());
  return results;
}

Value image_to_columns(AtenCall& call) {
  const Value x = call.input();
  const Value patches =
      windows(x, sliding_of(call, per_axis(call.sizes("kernel_size"), 2)), full(x, {}, 0));
  Axes order = first_axes(patches.rank());
  std::rotate(order.end() - 4, order.end() - 2, order.end());
  const Value columns = permute(patches, std::move(order));
  const std::span<const Expr> shape = columns.shape();
  if (shape.size() < 5) fail("{} has no channels", x.type());
  const Shape sizes = {element_count(shape.last(5).first(3)), element_count(shape.last(2))};
  return reshape(columns, joined({shape.first(shape.size() - 5), sizes}));
}

Value columns_to_image(AtenCall& call) {
  const Value columns = call.input();
  const Sliding sliding = sliding_of(call, per_axis(call.sizes("kernel_size"), 2));
  const Shape space = per_axis(call.sizes("output_size"), 2);
  Shape shape = {sym::floor_div(size_along(columns, -2), element_count(sliding.size))};
  shape = joined({std::span(columns.shape()).first(columns.rank() - 2), shape, sliding.size});
  for (size_t axis = 0; axis < 2; ++axis) {
    shape.push_back(count_windows(call.graph(), space[axis] + 2 * sliding.before[axis],
                                  sliding.size[axis], sliding.strides[axis],
                                  sliding.dilations[axis]));
  }
  Axes order = first_axes(std::ssize(shape));
  std::rotate(order.end() - 4, order.end() - 2, order.end());
  return sum_windows(permute(reshape(columns, shape), std::move(order)), sliding, space);
}

}  // namespace

Converters convolution_converters() {
  return {
      {"_convolution", convolution(false)},
      {"col2im", columns_to_image},
      {"conv1d", convolution(false)},
      {"conv2d", convolution(false)},
      {"conv3d", convolution(false)},
      {"conv_transpose1d", convolution(true)},
      {"conv_transpose2d", convolution(true)},
      {"conv_transpose3d", convolution(true)},
      {"convolution", convolution(false)},
      {"convolution_backward", convolution_backward},
      {"im2col", image_to_columns},
  };
}

}  // namespace supple::aten
