// ATen's ops that read an image between its pixels.
#include <algorithm>
#include <cmath>

#include "formats/aten/call.h"
#include "ops/sampling.h"

namespace supple::aten {
namespace {

using namespace ops;

enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };

/// The scale factor given for each spatial axis, or an absent value.
Values scale_factors(AtenCall& call, int64_t rank) {
  if (call.has("scale_factors")) return call.values("scale_factors");
  if (rank == 1) return {call.optional("scales")};
  Values factors = {call.optional("scales_h"), call.optional("scales_w")};
  if (rank == 3) factors.insert(factors.begin(), call.optional("scales_d"));
  return factors;
}

Value resize_axis(Value x, int64_t axis, Expr length, Value factor, Filter filter, bool aligns,
                  Expr copies) {
  Graph& graph = x.graph();
  const DType real = x.dtype() == DType::f64 && filter >= Filter::linear ? DType::f64 : DType::f32;
  const auto as_real = [&](Expr count) { return cast(size(graph, count), real); };
  const Expr given = x.shape()[axis];
  const Value last = size(graph, given - 1);
  const Value pixel = iota(graph, length);
  const Value target = cast(pixel, real);
  Value step = factor ? cast(1 / factor, real) : as_real(given) / as_real(length);
  if (aligns) step = as_real(given - 1) / as_real(sym::max(length - 1, 1));
  const auto read = [&](Value place) {
    return take(x, axis, clamp(cast(place, DType::i64), 0, last));
  };
  const std::optional<Number> fixed = factor ? single_number(factor) : Number(1.0);
  if (filter == Filter::nearest && (!fixed || std::fmod(supple::as_real(*fixed), 1) != 0)) {
    const auto is_times = [&](int64_t times) {
      return ne(size(graph, copies), 0) & eq(size(graph, given * times - length), 0);
    };
    step = where(is_times(1), 1.0, where(is_times(2), 0.5, step));
  }
  if (filter == Filter::nearest) return read(floor(target * step));
  if (filter == Filter::nearest_exact) return read(floor((target + 0.5) * step));

  Value source = aligns ? target * step : (target + 0.5) * step - 0.5;
  // An axis that keeps its size is copied, whatever the factor.
  if (filter == Filter::linear)
    source = where(eq(size(graph, given - length), 0), target, max(source, 0));
  const Value below = min(floor(source), as_real(given - 1));
  const Value t =
      reshape(clamp(source - below, 0, 1), joined({Shape{length}, Shape(x.rank() - axis - 1, 1)}));
  const Values weights = filter == Filter::linear ? Values{1 - t, t} : cubic_weights(t);
  Value total;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const Value term = read(below + (filter == Filter::linear ? i : i - 1)) * weights[i];
    total = total ? total + term : term;
  }
  return total;
}

/// Whether eager would take the kernel whose `nearest` passes over the factor of an axis that keeps
/// or doubles its size. It is 1 or 0.
Expr copies_whole_multiples(AtenCall& call, const Shape& shape) {
  Axes channels_last = first_axes(std::ssize(shape));
  if (shape.size() < 4) return 0;
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  const Expr is_wide = call.input_layout() == channels_last ? sym::select(shape[1] - 3, 1, 0) : 0;
  return shape.size() == 4 ? sym::select(shape[2] + shape[3] - 128, is_wide, 1) : is_wide;
}

Converter upsample(Filter filter) {
  return [filter](AtenCall& call) {
    call.ignore({"output_size"});
    Value x = widen(call.input());
    if (filter >= Filter::linear && !is_float(x.dtype()))
      throw Unsupported{"it interpolates integers"};
    const Shape shape = call.recorded_shape();
    const Values factors = scale_factors(call, x.rank() - 2);
    const bool aligns = call.flag("align_corners");
    const Expr copies = copies_whole_multiples(call, shape);
    for (int64_t axis = x.rank() - 1; axis >= 2; --axis)
      x = resize_axis(x, axis, shape.at(axis), factors.at(axis - 2), filter, aligns, copies);
    return cast(x, call.input().dtype());
  };
}

Value grid_sample(AtenCall& call) {
  const int64_t interpolation = call.integer("interpolation_mode");
  const int64_t padding = call.integer("padding_mode");
  if (std::min(interpolation, padding) < 0 || std::max(interpolation, padding) > 2)
    fail("there is no mode {} with the padding {}", interpolation, padding);
  return sample_grid(call.input(), call.value("grid"),
                     {static_cast<Sampling::Filter>(interpolation),
                      static_cast<Sampling::Padding>(padding), call.flag("align_corners")});
}

}  // namespace

Converters resampling_converters() {
  return {
      {"_upsample_nearest_exact1d", upsample(Filter::nearest_exact)},
      {"_upsample_nearest_exact2d", upsample(Filter::nearest_exact)},
      {"_upsample_nearest_exact3d", upsample(Filter::nearest_exact)},
      {"grid_sampler", grid_sample},
      {"grid_sampler_2d", grid_sample},
      {"grid_sampler_3d", grid_sample},
      {"upsample_bicubic2d", upsample(Filter::cubic)},
      {"upsample_bilinear2d", upsample(Filter::linear)},
      {"upsample_linear1d", upsample(Filter::linear)},
      {"upsample_nearest1d", upsample(Filter::nearest)},
      {"upsample_nearest2d", upsample(Filter::nearest)},
      {"upsample_nearest3d", upsample(Filter::nearest)},
      {"upsample_trilinear3d", upsample(Filter::linear)},
  };
}

}  // namespace supple::aten
