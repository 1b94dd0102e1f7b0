// ONNX's convolutions and pooling.
#include <algorithm>

#include "formats/onnx/call.h"
#include "ir/arithmetic.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/sampling.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

Shape space_of(Value x) {
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape listed(OnnxCall& call, std::string_view name, size_t count, int64_t fallback) {
  const Axes given = call.integers(name).value_or(Axes(count, fallback));
  if (given.size() != count) fail("{} should have {} entries, not [{}]", name, count, join(given));
  return {given.begin(), given.end()};
}

/// With the pads that are listed, whatever `auto_pad` says.
Sliding sliding_of(OnnxCall& call, Shape size) {
  const size_t rank = size.size();
  const Shape pads = listed(call, "pads", 2 * rank, 0);
  Sliding sliding{std::move(size),
                  listed(call, "strides", rank, 1),
                  listed(call, "dilations", rank, 1),
                  {pads.begin(), pads.begin() + std::ssize(pads) / 2},
                  {pads.begin() + std::ssize(pads) / 2, pads.end()}};
  for (const Expr step : joined({sliding.strides, sliding.dilations})) {
    if (step.constant() < 1) fail("strides and dilations must be positive, not {}", step);
  }
  return sliding;
}

std::string_view padding_rule(OnnxCall& call) {
  if (call.text("auto_pad", "").empty()) return "NOTSET";
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void share_padding(Sliding& sliding, int64_t i, Expr total, bool is_more_after) {
  sliding.before[i] = sym::floor_div(total + (is_more_after ? 0 : 1), 2);
  sliding.after[i] = total - sliding.before[i];
}

Sliding sliding_over(OnnxCall& call, const Shape& space, Shape size) {
  if (size.size() != space.size())
    fail("windows of [{}] do not suit the sizes [{}]", join(size), join(space));
  Sliding sliding = sliding_of(call, std::move(size));
  const std::string_view rule = padding_rule(call);
  for (int64_t i = 0; i < sliding.rank() && rule != "NOTSET"; ++i) {
    const Expr last = (sym::ceil_div(space[i], sliding.strides[i]) - 1) * sliding.strides[i];
    const Expr total = sym::max(last + sliding.span(i) - space[i], 0);
    share_padding(sliding, i, rule == "VALID" ? 0 : total, rule == "SAME_UPPER");
  }
  return sliding;
}

/// The sizes of the weight's filters, which `kernel_shape` may only repeat.
Shape filter_size(OnnxCall& call) {
  const Value weight = call.input(1);
  const Shape size = space_of(weight);
  if (call.integers("kernel_shape").value_or(Axes()).empty()) return size;
  const Shape stated = listed(call, "kernel_shape", size.size(), 0);
  return space_of(
      expect_shape(weight, joined({std::span(weight.shape()).first(2), stated}), "the weight"));
}

Value conv(OnnxCall& call) {
  const Sliding sliding = sliding_over(call, space_of(call.input(0)), filter_size(call));
  return apply(Op::conv, {call.input(0), call.input(1), call.optional_input(2)},
               conv_attributes(sliding, call.count("group", 1)));
}

Value with_bias(Value y, Value bias, DType dtype) {
  if (bias) y = y + per_channel(expect_shape(bias, {y.shape()[1]}, "the bias"), y.rank());
  return cast(y, dtype);
}

Value conv_transpose(OnnxCall& call) {
  const Value x = call.input(0);
  const Value weight = call.input(1, x.rank());
  Sliding sliding = sliding_of(call, filter_size(call));
  const std::string_view rule = padding_rule(call);
  const Axes wanted = call.integers("output_shape").value_or(Axes());
  if (!wanted.empty() && std::ssize(wanted) < sliding.rank())
    fail("the output shape [{}] does not suit {}", join(wanted), x.type());
  Shape space = listed(call, "output_padding", sliding.rank(), 0);
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const Expr length = x.shape()[2 + i];
    const Expr whole = (length - 1) * sliding.strides[i] + sliding.span(i) + space[i];
    space[i] = whole - sliding.before[i] - sliding.after[i];
    if (wanted.empty() && !rule.starts_with("SAME")) continue;
    space[i] = wanted.empty() ? length * sliding.strides[i] : wanted.end()[i - sliding.rank()];
    share_padding(sliding, i, sym::max(whole - space[i], 0), rule == "SAME_UPPER");
  }
  const Value y =
      conv_input_gradient(widen(x), widen(weight), sliding, call.count("group", 1), space);
  return with_bias(y, call.optional_input(2), x.dtype());
}

Values causal_conv(OnnxCall& call) {
  const Value x = call.input(0, 3);
  const Value weight = call.input(1, 3);
  const int64_t dilation = call.count("dilation", 1);
  const Shape state = {x.shape()[0], x.shape()[1], (weight.shape()[2] - 1) * dilation};
  const Value past = call.optional_input(3);
  const Value all = cat({past ? expect_shape(past, state, "the state") : full(x, state, 0), x}, 2);
  const Value bias = call.optional_input(2);
  // One more output than is wanted lets the window fit when the input is empty.
  Value y =
      apply(Op::conv, {widen(all), widen(weight), bias ? widen(bias) : bias},
            conv_attributes({{}, {1}, {dilation}, {0}, {1}}, fixed(state[1], "the channel count")));
  y = slice(y, 2, 0, x.shape()[2]);
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = y * sigmoid(y);
  return {cast(y, x.dtype()), slice(all, 2, x.shape()[2], state[2])};
}

Value deform_conv(OnnxCall& call) {
  const Value x = widen(call.input(0));
  const Value weight = widen(call.input(1, x.rank()));
  const Sliding sliding = sliding_of(call, filter_size(call));
  const Expr batch = x.shape()[0];
  const Expr taps = element_count(sliding.size);
  const int64_t sets = call.count("offset_group", 1);
  const Shape space = space_of(call.input(2, x.rank()));
  // Each set of channels is an image of its own, sampled at [taps, space...].
  const Shape points = joined({Shape{batch * sets, 1}, sliding.size, space});
  const Value offsets =
      reshape(widen(call.input(2)), {batch * sets, taps, sliding.rank(), element_count(space)});
  Values places;
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const Value offset = reshape(select(offsets, 2, i), points);
    places.push_back(offset +
                     (positions(offset, 2 + i) * sliding.dilations[i].constant() +
                      positions(offset, 2 + sliding.rank() + i) * sliding.strides[i].constant() -
                      sliding.before[i].constant()));
  }
  const Value image =
      reshape(x, joined({Shape{batch * sets, sym::floor_div(x.shape()[1], sets)}, space_of(x)}));
  Value patches = sample(image, positions(places[0], 0), places, {});
  if (const Value mask = call.optional_input(4)) patches = patches * reshape(widen(mask), points);
  const int64_t groups = call.count("group", 1);
  const Expr depth = weight.shape()[1] * taps;
  const Value y =
      matmul(reshape(weight, {groups, sym::floor_div(weight.shape()[0], groups), depth}),
             reshape(patches, {batch, groups, depth, element_count(space)}));
  return with_bias(reshape(y, joined({Shape{batch, weight.shape()[0]}, space})),
                   call.optional_input(3), call.input(0).dtype());
}

class Pool {
 public:
  explicit Pool(OnnxCall& call)
      : space_(space_of(call.input(0))),
        stated_(sliding_over(call, space_, listed(call, "kernel_shape", space_.size(), 0))),
        sliding_(call.flag("ceil_mode") ? rounded_up(stated_, space_) : stated_) {}

  [[nodiscard]] Value windows_of(Value x, Number fill) const {
    return windows(x, sliding_, full(x, {}, fill));
  }

  [[nodiscard]] Value fold(Op op, Value all) const {
    return apply(op, {all}, {.axes = axes_from(all, all.rank() - sliding_.rank())});
  }

  /// How many places of each window count. What `ceil_mode` adds never does.
  [[nodiscard]] Value counts(Value like, bool counts_padding) const {
    const Shape none(space_.size(), 0);
    if (sliding_.after == stated_.after &&
        (counts_padding || (stated_.before == none && stated_.after == none)))
      return size(like.graph(), element_count(stated_.size));
    Sliding beyond = sliding_;
    Shape counted = space_;
    for (int64_t i = 0; i < beyond.rank() && counts_padding; ++i) {
      counted[i] = counted[i] + std::exchange(beyond.before[i], 0) + stated_.after[i];
      beyond.after[i] = beyond.after[i] - stated_.after[i];
    }
    return fold(Op::reduce_sum, windows(full(like, counted, 1), beyond, full(like, {}, 0)));
  }

 private:
  Shape space_;
  Sliding stated_;
  Sliding sliding_;
};

Values max_pool(OnnxCall& call) {
  const Value x = call.input(0);
  const Pool pool(call);
  const Value all = pool.windows_of(x, identity_of(Op::max, x.dtype()));
  const Value highest = pool.fold(Op::reduce_max, all);
  const bool is_column_major = call.flag("storage_order");
  if (!call.wants(1)) return {highest};
  const Value spread = reshape(highest, joined({highest.shape(), Shape(x.rank() - 2, 1)}));
  const Value places = pool.windows_of(numbered(call.graph(), x.shape()), sym::Range::highest);
  const Value first =
      pool.fold(Op::reduce_min, where(eq(all, spread) | is_nan(all), places, sym::Range::highest));
  if (!is_column_major) return {highest, first};
  Shape turned = x.shape();
  Axes order = first_axes(x.rank());
  std::reverse(turned.begin() + 2, turned.end());
  std::reverse(order.begin() + 2, order.end());
  return {highest, take(flatten(permute(numbered(call.graph(), turned), order)), 0, first)};
}

Value average_pool(OnnxCall& call) {
  const Value x = widen(call.input(0));
  const Pool pool(call);
  // ONNX's tests count what hangs over the end here, where PyTorch's meaning would not.
  const Shape units(x.rank() - 2, 1);
  if (call.flag("ceil_mode") && call.flag("count_include_pad") &&
      listed(call, "dilations", units.size(), 1) != units)
    fail("dilations with both ceil_mode and count_include_pad have no agreed meaning");
  const Value totals = pool.fold(Op::reduce_sum, pool.windows_of(x, 0));
  return cast(totals / pool.counts(x, call.flag("count_include_pad")), call.input(0).dtype());
}

Value lp_pool(OnnxCall& call, FunctionRef<Value(Value)> add_up) {
  const auto p = static_cast<double>(call.count("p", 2));
  return cast(pow(add_up(pow(abs(widen(call.input(0))), p)), 1 / p), call.input(0).dtype());
}

Value windowed_lp_pool(OnnxCall& call) {
  const Pool pool(call);
  return lp_pool(call, [&](Value x) { return pool.fold(Op::reduce_sum, pool.windows_of(x, 0)); });
}

Value global_pool(Op op, Value x) {
  return apply(op, {x}, {.axes = axes_from(x, 2), .keep_dims = true});
}

Value max_unpool(OnnxCall& call) {
  const Value x = call.input(0);
  const Sliding sliding = sliding_of(call, listed(call, "kernel_shape", space_of(x).size(), 0));
  Shape shape = x.shape();
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    shape[2 + i] = (shape[2 + i] - 1) * sliding.strides[i] + sliding.size[i] - sliding.before[i] -
                   sliding.after[i];
  }
  if (call.optional_input(2)) shape = call.sizes(2, Sign::nonnegative);
  return reshape(apply(Op::scatter, {full(x, {element_count(shape)}, 0), x, call.input(1)}), shape);
}

Value columns_to_image(OnnxCall& call) {
  const Value columns = call.input(0, 3);
  const Shape space = call.sizes(1, Sign::nonnegative);
  const Sliding sliding = sliding_over(call, space, call.sizes(2, Sign::nonnegative));
  Shape counts;
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    counts.push_back(count_windows(call.graph(), space[i] + sliding.before[i] + sliding.after[i],
                                   sliding.size[i], sliding.strides[i], sliding.dilations[i]));
  }
  const Expr taps = element_count(sliding.size);
  const Shape leading = {columns.shape()[0], sym::floor_div(columns.shape()[1], sym::max(taps, 1))};
  const Value patches =
      transpose(reshape(columns, joined({leading, Shape{taps, columns.shape()[2]}})));
  return sum_windows(reshape(patches, joined({leading, counts, sliding.size})), sliding, space);
}

}  // namespace

Converters window_converters() {
  return {
      {"AveragePool", average_pool},
      {"CausalConvWithState", causal_conv},
      {"Col2Im", columns_to_image},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", deform_conv},
      {"GlobalAveragePool", [](OnnxCall& c) { return global_pool(Op::mean, c.input(0)); }},
      {"GlobalLpPool",
       [](OnnxCall& c) {
         return lp_pool(c, [](Value x) { return global_pool(Op::reduce_sum, x); });
       }},
      {"GlobalMaxPool", [](OnnxCall& c) { return global_pool(Op::reduce_max, c.input(0)); }},
      {"LpPool", windowed_lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace supple::onnx
