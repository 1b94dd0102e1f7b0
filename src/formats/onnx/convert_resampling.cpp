// ONNX's ops that read an image between its pixels.
#include <cmath>
#include <numeric>

#include "formats/onnx/call.h"
#include "ir/arithmetic.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "ops/sampling.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// What a Resize does to one axis. The values are f32 tensors of rank 0.
struct Stretch {
  int64_t axis = 0;
  Expr length;
  Value scale;
  bool is_ratio = false;  ///< Whether the scale stands for the exact ratio of the lengths.
  Value start;            ///< The region of interest, as fractions of the axis.
  Value end;
};

Value real_size(Graph& graph, Expr length) { return cast(size(graph, length), DType::f32); }

/// The floor of the product in f32, as runtimes take it. That is a formula in the length only if
/// the scale is a binary fraction: for any other, the product's rounding decides.
Expr scaled_length(OnnxCall& call, Expr length, Value scale) {
  constexpr int64_t denominator = 256;
  if (const std::optional<Number> known = single_number(settle(scale))) {
    const double wanted = as_real(*known);
    if (!(wanted > 0 && wanted < 1e9)) fail("cannot scale by {}", wanted);
    if (const double numerator = wanted * denominator; numerator == std::floor(numerator)) {
      const int64_t common = std::gcd(static_cast<int64_t>(numerator), denominator);
      return sym::floor_div(length * (static_cast<int64_t>(numerator) / common),
                            denominator / common);
    }
  }
  const Value product = cast(floor(real_size(call.graph(), length) * scale), DType::i64);
  return call.scope().sizes_in(settle(product), Sign::nonnegative)[0];
}

/// Whole floats, brought into the range of an integer dtype.
Value saturated(Value x, DType dtype) {
  // The largest i64 is no f64, so the bound is the one below it.
  const double highest = std::min(as_real(identity_of(Op::min, dtype)), std::nextafter(0x1p63, 0));
  return clamp(x, as_real(identity_of(Op::max, dtype)), highest);
}

class Resizer {
 public:
  Resizer(OnnxCall& call, bool is_legacy)
      : mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(is_legacy ? "asymmetric"
                           : call.choice("coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric",
                                          "pytorch_half_pixel", "align_corners", "asymmetric",
                                          "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(is_legacy ? "legacy"
                            : call.choice("nearest_mode", {"round_prefer_floor",
                                                           "round_prefer_ceil", "floor", "ceil"})),
        cubic_a_(call.real("cubic_coeff_a", -0.75F)),
        outside_(call.real("extrapolation_value", 0)),
        excludes_outside_(call.flag("exclude_outside")),
        antialiases_(call.flag("antialias")) {}

  [[nodiscard]] bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  [[nodiscard]] Value resize(Value x, const std::vector<Stretch>& stretches) const {
    const DType dtype = x.dtype();
    if (mode_ != "nearest")
      x = dtype == DType::i32 || dtype == DType::i64 ? cast(x, DType::f64) : widen_to_float(x);
    Value is_outside;
    for (const Stretch& stretch : stretches | std::views::reverse) {
      const Expr given = x.shape()[stretch.axis];
      const bool is_unit = single_number(settle(stretch.scale)) == Number(1.0);
      if (stretch.length == given && !crops() && is_unit) continue;
      const bool is_precise = mode_ == "nearest" ? stretch.is_ratio : x.dtype() == DType::f64;
      const Value source =
          source_of(stretch, given, is_precise && !crops() ? DType::f64 : DType::f32);
      x = mode_ == "nearest" ? read(x, stretch.axis, nearest(source, stretch))
                             : filter(x, stretch, source);
      if (!crops()) continue;
      const Value leaves =
          along(lt(source, 0) | gt(source, size(x.graph(), given - 1)), x, stretch.axis);
      is_outside = is_outside ? is_outside | leaves : leaves;
    }
    if (!is_float(dtype) && mode_ != "nearest") x = saturated(round(x), dtype);
    return cast(is_outside ? where(is_outside, full(x, {}, outside_), x) : x, dtype);
  }

 private:
  /// With axes of size 1 for those of `x` after `axis`.
  static Value along(Value values, Value x, int64_t axis) {
    return reshape(values, joined({values.shape(), Shape(x.rank() - axis - 1, 1)}));
  }

  static Value read(Value x, int64_t axis, Value place) {
    return take(x, axis, clamp(cast(place, DType::i64), 0, size(x.graph(), x.shape()[axis] - 1)));
  }

  /// Where each output lies in the input. With a ratio in f64, the one division is the only step
  /// that rounds, so a place that is on a pixel or halfway between two comes out exactly there.
  [[nodiscard]] Value source_of(const Stretch& stretch, Expr given, DType dtype) const {
    Graph& graph = stretch.scale.graph();
    const Value pixel = cast(iota(graph, stretch.length), dtype);
    const Value from = cast(size(graph, given), dtype);
    const Value to = cast(size(graph, stretch.length), dtype);
    const bool is_exact = stretch.is_ratio && dtype == DType::f64;
    const auto unscaled = [&](Value x) { return is_exact ? x * from / to : x / stretch.scale; };
    if (mapping_ == "asymmetric") return unscaled(pixel);
    if (mapping_ == "tf_half_pixel_for_nn")
      return where(eq(stretch.scale, 1), pixel, unscaled(pixel + 0.5));
    if (mapping_ == "align_corners") return pixel * (from - 1) / max(to - 1, 1);
    if (crops()) {
      const Value extent = stretch.end - stretch.start;
      return where(gt(to, 1), stretch.start * (from - 1) + pixel * extent * (from - 1) / (to - 1),
                   (stretch.start + stretch.end) * 0.5 * (from - 1));
    }
    const Value centre = unscaled(pixel + 0.5) - 0.5;
    if (mapping_ == "pytorch_half_pixel") return where(gt(to, 1), centre, 0);
    if (mapping_ == "half_pixel" || stretch.is_ratio) return centre;
    return centre + from / 2 * (1 - to / (from * stretch.scale));
  }

  [[nodiscard]] Value nearest(Value source, const Stretch& stretch) const {
    if (rounding_ == "legacy") return where(lt(stretch.scale, 1), ceil(source), floor(source));
    if (rounding_ == "floor") return floor(source);
    if (rounding_ == "ceil") return ceil(source);
    // A scale such as 0.3 was rounded to f32, so its ties lie a little to one side. The allowance
    // is ONNX Runtime's.
    const double allowance = source.dtype() == DType::f64 ? 0 : 1e-6;
    const Value excess = source - floor(source) - 0.5;
    return floor(source) +
           (rounding_ == "round_prefer_ceil" ? ge(excess, -allowance) : gt(excess, allowance));
  }

  [[nodiscard]] Value filter(Value x, const Stretch& stretch, Value source) const {
    Graph& graph = x.graph();
    const int64_t axis = stretch.axis;
    const int64_t radius = mode_ == "linear" ? 1 : 2;
    // Against aliasing, the filter grows as the image shrinks.
    const Value density = antialiases_ ? min(stretch.scale, 1) : full(source, {}, 1);
    const Expr reach = antialiases_ ? read_size(ceil(radius / density)) : radius;
    const Value places =
        unsqueeze(floor(source), 1) + (iota(graph, 2 * reach) - size(graph, reach - 1));
    const Value distance = abs(places - unsqueeze(source, 1)) * density;
    Value weights = mode_ == "linear"
                        ? max(1 - distance, 0)
                        : where(le(distance, 1), cubic_near(distance, cubic_a_),
                                where(lt(distance, 2), cubic_far(distance, cubic_a_), 0));
    if (excludes_outside_)
      weights = where(ge(places, 0) & lt(places, size(graph, x.shape()[axis])), weights, 0);
    if (excludes_outside_ || antialiases_) weights = weights / sum(weights, {1});
    if (antialiases_) {
      return apply(Op::reduce_sum, {read(x, axis, places) * along(weights, x, axis)},
                   {.axes = {axis + 1}});
    }
    Value total;
    for (int64_t tap = 0; tap < 2 * radius; ++tap) {
      const Value term =
          read(x, axis, select(places, 1, tap)) * along(select(weights, 1, tap), x, axis);
      total = total ? total + term : term;
    }
    return total;
  }

  std::string_view mode_;
  std::string_view mapping_;
  std::string_view rounding_;
  double cubic_a_;
  double outside_;
  bool excludes_outside_;
  bool antialiases_;
};

/// Exporters pass an empty tensor for an input that they mean to leave out.
Value unless_empty(Value x) { return x && element_count(x.shape()) != 0 ? x : Value(); }

void stretch_to_sizes(OnnxCall& call, std::vector<Stretch>& stretches) {
  Graph& graph = call.graph();
  const Shape& shape = call.input(0).shape();
  const Shape sizes = call.sizes(3, Sign::nonnegative);
  if (sizes.size() != stretches.size())
    fail("the sizes [{}] do not suit {} axes", join(sizes), stretches.size());
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Value common;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Expr given = shape[stretches[i].axis];
    const Value scale = sizes[i] == given ? real_size(graph, 1)
                                          : real_size(graph, sizes[i]) / real_size(graph, given);
    stretches[i].length = sizes[i];
    stretches[i].scale = scale;
    stretches[i].is_ratio = policy == "stretch";
    common = common ? binary(policy == "not_larger" ? Op::min : Op::max, common, scale) : scale;
  }
  if (policy == "stretch") return;
  for (Stretch& stretch : stretches) {
    stretch.scale = common;
    stretch.length = read_size(floor(real_size(graph, shape[stretch.axis]) * common + 0.5));
  }
}

Value scales_of(OnnxCall& call, bool is_legacy) {
  const std::optional<std::vector<float>> listed = call.reals("scales");
  if (!listed) return unless_empty(call.optional_input(is_legacy ? 1 : 2));
  const Tensor given = Tensor::borrow(DType::f32, {std::ssize(*listed)}, listed->data());
  return constant(call.graph(), given.clone());
}

Value resize(OnnxCall& call) {
  const bool is_legacy = call.opset() < 11;
  const Resizer resizer(call, is_legacy);
  const Value x = call.input(0);
  const Axes axes = call.integers("axes").value_or(first_axes(x.rank()));
  const auto count = std::ssize(sorted_axes(axes, x.rank()));
  const Value scales = scales_of(call, is_legacy);
  const Value region = resizer.crops() ? unless_empty(call.optional_input(1)) : Value();
  call.ignore_input(1);  // No other mapping has a region of interest.
  if (scales && unless_empty(call.optional_input(3))) fail("it has both scales and sizes");
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < count; ++i) {
    Stretch& stretch = stretches.emplace_back(Stretch{normalize_axis(axes[i], x.rank())});
    stretch.start = region ? cast(select(region, 0, i), DType::f32) : real_size(call.graph(), 0);
    stretch.end =
        region ? cast(select(region, 0, count + i), DType::f32) : real_size(call.graph(), 1);
    if (!scales) continue;
    stretch.scale = cast(select(expect_shape(scales, {count}, "the scales"), 0, i), DType::f32);
    stretch.length = scaled_length(call, x.shape()[stretch.axis], stretch.scale);
  }
  if (scales) call.attribute("keep_aspect_ratio_policy");  // It applies to sizes alone.
  if (!scales) stretch_to_sizes(call, stretches);
  return resizer.resize(x, stretches);
}

Value grid_sample(OnnxCall& call) {
  using Filter = Sampling::Filter;
  using Padding = Sampling::Padding;
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  Sampling sampling{.aligns_corners = call.flag("align_corners")};
  if (!mode.ends_with("linear"))
    sampling.filter = mode == "nearest" ? Filter::nearest : Filter::cubic;
  if (padding != "zeros")
    sampling.padding = padding == "border" ? Padding::border : Padding::reflection;
  return sample_grid(call.input(0), call.input(1), sampling);
}

Value affine_grid(OnnxCall& call) {
  const Shape sizes = call.sizes(1, Sign::nonnegative);
  const int64_t rank = std::ssize(sizes) - 2;
  if (rank != 2 && rank != 3) fail("the size [{}] is not that of images or volumes", join(sizes));
  const Value theta = widen(expect_shape(call.input(0), {sizes[0], rank, rank + 1}, "theta"));
  const Shape spread = joined({Shape{sizes[0]}, Shape(rank, 1), Shape{rank}});
  Value grid = reshape(select(theta, 2, rank), spread);
  for (int64_t i = 0; i < rank; ++i) {
    const Expr count = sizes[2 + i];
    const Value length = size(call.graph(), count);
    const Value pixel = cast(iota(call.graph(), count), theta.dtype());
    const Value coordinate = call.flag("align_corners") ? pixel * 2 / max(length - 1, 1) - 1
                                                        : (pixel * 2 + 1) / length - 1;
    grid = grid + reshape(select(theta, 2, rank - 1 - i), spread) *
                      reshape(coordinate, joined({Shape{count}, Shape(rank - i, 1)}));
  }
  return cast(grid, call.input(0).dtype());
}

}  // namespace

Converters resampling_converters() {
  return {
      {"AffineGrid", affine_grid},
      {"GridSample", grid_sample},
      {"Resize", resize},
      {"Upsample", resize},
  };
}

}  // namespace supple::onnx
