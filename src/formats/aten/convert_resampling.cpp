// ATen's ops that read an image between its pixels.
#include "formats/aten/call.h"

namespace supple::aten {
namespace {

using namespace ops;

/// The four weights of cubic convolution, for the pixels around a point `t` past the second.
Values cubic_weights(Value t) {
  constexpr double a = -0.75;
  const auto inner = [&](Value d) { return (d * (a + 2) - (a + 3)) * d * d + 1; };
  const auto outer = [&](Value d) { return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a; };
  return {outer(t + 1), inner(t), inner(1 - t), outer(2 - t)};
}

enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };

/// The scale factor given for each spatial axis, or an absent value.
Values scale_factors(Call& call, int64_t rank) {
  if (call.has("scale_factors")) return call.values("scale_factors");
  if (rank == 1) return {call.optional("scales")};
  Values factors = {call.optional("scales_h"), call.optional("scales_w")};
  if (rank == 3) factors.insert(factors.begin(), call.optional("scales_d"));
  return factors;
}

Value resize_axis(Value x, int64_t axis, Expr length, Value factor, Filter filter, bool aligns) {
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

Converter upsample(Filter filter) {
  return [filter](Call& call) {
    call.ignore({"output_size"});
    Value x = widen(call.input());
    if (filter >= Filter::linear && !is_float(x.dtype()))
      throw Unsupported{"it interpolates integers"};
    const Shape shape = call.recorded_shape();
    const Values factors = scale_factors(call, x.rank() - 2);
    const bool aligns = call.flag("align_corners");
    for (int64_t axis = x.rank() - 1; axis >= 2; --axis)
      x = resize_axis(x, axis, shape.at(axis), factors.at(axis - 2), filter, aligns);
    return cast(x, call.input().dtype());
  };
}

class GridSampler {
 public:
  enum Interpolation : std::uint8_t { bilinear, nearest, bicubic };
  enum Padding : std::uint8_t { zeros, border, reflection };

  explicit GridSampler(Call& call)
      : image_(widen(call.input())),
        padding_(call.integer("padding_mode")),
        aligns_(call.flag("align_corners")) {}

  /// A coordinate of the grid, from [-1, 1] to pixels along `axis`.
  [[nodiscard]] Value in_pixels(Value coordinate, int64_t axis) const {
    return aligns_ ? (coordinate + 1) / 2 * (length(axis) - 1)
                   : ((coordinate + 1) * length(axis) - 1) / 2;
  }

  /// Brought inside the image, unless the padding is zeros.
  [[nodiscard]] Value confined(Value place, int64_t axis) const {
    if (padding_ == reflection) {
      const double low = aligns_ ? 0 : -0.5;
      const Value span = aligns_ ? length(axis) - 1 : length(axis);
      const Value turned = fmod(abs(place - low), span * 2);
      place = where(eq(span, 0), 0, min(turned, span * 2 - turned) + low);
    }
    return padding_ == zeros ? place : clamp(place, 0, length(axis) - 1);
  }

  /// The pixels at whole coordinates, as [batch, channels, grid...]. Those outside are zeros.
  [[nodiscard]] Value read(Value row, Value column) const {
    const Value is_inside = ge(row, 0) & lt(row, length(2)) & ge(column, 0) & lt(column, length(3));
    const auto index = [&](Value place) { return cast(where(is_inside, place, 0), DType::i64); };
    const Value pixels = apply(Op::gather, {image_, positions(image_, 0), positions(image_, 1),
                                            index(row), index(column)});
    return where(is_inside, pixels, 0);
  }

 private:
  [[nodiscard]] Value length(int64_t axis) const {
    return size(image_.graph(), image_.shape()[axis]);
  }

  Value image_;
  int64_t padding_;
  bool aligns_;
};

Value grid_sample(Call& call) {
  if (call.input().rank() != 4) throw Unsupported{"it samples a volume"};
  const GridSampler sampler(call);
  const int64_t interpolation = call.integer("interpolation_mode");
  const bool is_cubic = interpolation == GridSampler::bicubic;
  // For rows and then for columns: each neighbour's coordinate and its weight.
  std::array<Values, 2> places;
  std::array<Values, 2> weights;
  for (int64_t i = 0; i < 2; ++i) {
    Value place =
        sampler.in_pixels(unsqueeze(select(widen(call.value("grid")), -1, 1 - i), 1), 2 + i);
    if (!is_cubic) place = sampler.confined(place, 2 + i);
    const Value below = floor(place);
    const Value t = place - below;
    if (interpolation == GridSampler::nearest) {
      places[i] = {round(place)};
      weights[i] = {full(place, {}, 1)};
    } else {
      weights[i] = is_cubic ? cubic_weights(t) : Values{1 - t, t};
      for (int64_t k = 0; k < std::ssize(weights[i]); ++k)
        places[i].push_back(is_cubic ? sampler.confined(below + (k - 1), 2 + i) : below + k);
    }
  }
  Value total;
  for (size_t row = 0; row < places[0].size(); ++row) {
    for (size_t column = 0; column < places[1].size(); ++column) {
      const Value term =
          sampler.read(places[0][row], places[1][column]) * (weights[0][row] * weights[1][column]);
      total = total ? total + term : term;
    }
  }
  return cast(total, call.input().dtype());
}

}  // namespace

Converters resampling_converters() {
  return {
      {"_upsample_nearest_exact1d", upsample(Filter::nearest_exact)},
      {"_upsample_nearest_exact2d", upsample(Filter::nearest_exact)},
      {"_upsample_nearest_exact3d", upsample(Filter::nearest_exact)},
      {"grid_sampler", grid_sample},
      {"grid_sampler_2d", grid_sample},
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
