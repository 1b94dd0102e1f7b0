#include "passes/weights/rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/files.h"
#include "base/interrupt.h"
#include "base/matrix.h"
#include "ops/math.h"
#include "ops/quantize.h"
#include "passes/weights/pieces.h"

namespace supple {
namespace {

using namespace ops;

/// The integer nearest to a small number. Unlike `std::lrint`, it is no call, so its loops
/// vectorise.
int nearest(float x) {
  constexpr float shift = 0x1.8p23F;
  return static_cast<int>(x + shift - shift);
}

/// The largest magnitude, or infinity if any number is not finite.
float peak_of(std::span<const float> numbers) {
  // Without their signs, floats are in the order of their bits.
  std::int32_t peak = 0;
  for (const float x : numbers) peak = std::max(peak, std::bit_cast<std::int32_t>(x) & INT32_MAX);
  return std::isfinite(std::bit_cast<float>(peak)) ? std::bit_cast<float>(peak) : INFINITY;
}

float inverse_of(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

/// Calls `visit(position, numbers)` for each slice along the first axis, as dense f32, while that
/// returns true. Only a few are in memory at a time.
bool for_each_slice(const Tensor& weight,
                    FunctionRef<bool(int64_t, std::span<const float>)> visit) {
  constexpr int64_t slices_at_once = 64;
  const int64_t count = weight.shape()[0];
  const int64_t length = weight.element_count() / count;
  for (int64_t first = 0; first < count; first += slices_at_once) {
    check_interrupt();
    Dims shape = weight.shape();
    shape[0] = std::min(slices_at_once, count - first);
    const Tensor part = weight.view(shape, weight.strides(), first * weight.strides()[0]);
    const Tensor numbers = part.dtype() == DType::f32 ? part.dense() : converted(part, DType::f32);
    for (int64_t i = 0; i < shape[0]; ++i) {
      if (!visit(first + i, {numbers.data<float>() + i * length, static_cast<size_t>(length)}))
        return false;
    }
  }
  release_mapped_pages(weight);
  return true;
}

/// The same for each column of a matrix that may be in pieces.
bool for_each_column(Value matrix, FunctionRef<bool(int64_t, std::span<const float>)> visit) {
  int64_t first = 0;
  for (const Tensor* piece : pieces_of(matrix)) {
    const auto visit_own = [&](int64_t column, std::span<const float> numbers) {
      return visit(first + column, numbers);
    };
    if (!for_each_slice(turned(*piece), visit_own)) return false;
    first += piece->shape()[1];
  }
  return true;
}

using Block = std::span<const float, block_terms>;

/// A column whose peak lies between these has scales that f16 holds well enough.
constexpr float least_half_peak = 0x1p-12F;
constexpr float greatest_half_peak = 0x1p15F;

/// The next number from zero outwards that f16 holds.
float outwards_to_f16(float x) {
  const float magnitude = std::abs(x);
  const float rounded =
      magnitude < 0x1p-14F
          ? std::ceil(magnitude * 0x1p24F) * 0x1p-24F
          : std::bit_cast<float>((std::bit_cast<std::uint32_t>(magnitude) + 0x1fff) & ~0x1fffU);
  return std::copysign(rounded, x);
}

/// Writes a block's codes and returns its scale, as does the next.
float round_to_bytes(Block numbers, bool is_half, std::uint8_t* bytes) {
  const float exact = peak_of(numbers) / 127;
  const float scale = is_half ? outwards_to_f16(exact) : exact;
  std::ranges::transform(numbers, bytes, [inverse = inverse_of(scale)](float x) {
    return static_cast<std::uint8_t>(nearest(x * inverse));
  });
  return scale;
}

/// The number of the largest magnitude gets the code that has no opposite, and then the scale is
/// fitted to the codes, twice, by least squares.
float round_to_nibbles(Block numbers, bool is_half, std::uint8_t* bytes) {
  const auto [least, greatest] = std::ranges::minmax(numbers);
  float scale = (-least > greatest ? least : greatest) / -8;
  std::array<int, block_terms> codes{};
  for (int round = 0; round < 2; ++round) {
    const float inverse = inverse_of(scale);
    for (size_t i = 0; i < codes.size(); ++i)
      codes[i] = std::clamp(nearest(numbers[i] * inverse), -8, 7);
    std::array<float, 8> agreement{};
    int power = 0;
    for (size_t i = 0; i < codes.size(); ++i) {
      agreement[i % 8] += numbers[i] * static_cast<float>(codes[i]) * 0x1p-10F;
      power += codes[i] * codes[i];
    }
    if (power > 0)
      scale = std::accumulate(agreement.begin(), agreement.end(), 0.0F) /
              static_cast<float>(power) * 0x1p10F;
  }
  for (size_t i = 0; i < codes.size(); i += 2)
    bytes[i / 2] = static_cast<std::uint8_t>((codes[i] + 8) | (codes[i + 1] + 8) << 4);
  return is_half ? outwards_to_f16(scale) : scale;
}

}  // namespace

bool stays_below(const Tensor& weight, float limit) {
  return for_each_slice(weight, [&](int64_t /*position*/, std::span<const float> numbers) {
    return peak_of(numbers) < limit;
  });
}

Value in_eight_bits(Value weight, int64_t axis) {
  Dims sizes = static_dims(weight.shape()).value_or(Dims());
  std::swap(sizes[0], sizes[axis]);
  const Tensor codes = Tensor::empty(DType::i8, sizes);
  const Tensor scales = Tensor::empty(DType::f32, {sizes[0]});
  const auto round_slice = [&](int64_t position, std::span<const float> numbers) {
    const float scale = scales.data<float>()[position] = peak_of(numbers) / 127;
    if (!std::isfinite(scale)) return false;
    std::ranges::transform(numbers, codes.data<std::int8_t>() + position * std::ssize(numbers),
                           [inverse = inverse_of(scale)](float x) {
                             return static_cast<std::int8_t>(nearest(x * inverse));
                           });
    return true;
  };
  const bool is_finite = axis == 0 ? for_each_slice(*stored_weight(weight), round_slice)
                                   : for_each_column(weight, round_slice);
  if (!is_finite) return {};
  Graph& graph = weight.graph();
  const Device device = weight.type().device;
  Shape shape(weight.rank(), 1);
  shape[axis] = sizes[0];
  return dequantize(constant(graph, axis == 0 ? codes : turned(codes), device),
                    reshape(constant(graph, scales, device), shape), {});
}

Value in_blocks(Value matrix, int64_t bits) {
  const int64_t terms = matrix.shape()[0].range().low;
  const int64_t count = matrix.shape()[1].range().low;
  const int64_t blocks = terms / block_terms;
  const Tensor bytes = Tensor::empty(bits == 4 ? DType::u8 : DType::i8, {count, terms * bits / 8});
  const Tensor scales = Tensor::empty(DType::f32, {count, blocks});
  const auto round_block = bits == 4 ? round_to_nibbles : round_to_bytes;
  const bool is_finite =
      for_each_column(matrix, [&](int64_t column, std::span<const float> numbers) {
        const float peak = peak_of(numbers);
        if (!std::isfinite(peak)) return false;
        for (int64_t block = 0; block < blocks; ++block) {
          const int64_t place = column * blocks + block;
          scales.data<float>()[place] =
              round_block(numbers.subspan(block * block_terms).first<block_terms>(),
                          least_half_peak < peak && peak < greatest_half_peak,
                          bytes.data<std::uint8_t>() + place * block_terms * bits / 8);
        }
        return true;
      });
  if (!is_finite) return {};
  Graph& graph = matrix.graph();
  const Device device = matrix.type().device;
  Value codes = constant(graph, bytes, device);
  if (bits == 4) codes = nibbles(codes, terms, DType::u8);
  return transpose(
      apply(Op::dequantize,
            {codes, constant(graph, scales, device), bits == 4 ? full(codes, {}, 8) : Value()},
            {.axis = 1, .step = block_terms, .approximate = true}));
}

Values rounded_blocks(Value x, int64_t step) {
  Shape shape = x.shape();
  shape.back() = sym::floor_div(shape.back(), step);
  const Value blocks = reshape(x, joined({shape, Shape{step}}));
  // A NaN or an infinity reaches the result through the scale.
  const Value scale = reduce(Op::reduce_max, abs(blocks), {-1}) * (1.0 / 127);
  const Value codes = round(blocks * (1 / max(scale, std::numeric_limits<float>::min())));
  return {reshape(cast(codes, DType::i8), x.shape()), reshape(scale, shape),
          reshape(sum(codes, {-1}) * scale, shape)};
}

Value in_eight_bits_per_call(Value x, const Axes& axes) {
  // A NaN or an infinity reaches the result through the scale.
  const Value least = min(reduce(Op::reduce_min, x, axes), 0);
  const Value range = max(reduce(Op::reduce_max, x, axes), 0) - least;
  const Value scale = max(range * (1.0 / 255), std::numeric_limits<float>::min());
  const Value inverse = 1 / scale;
  const Value zero = round(-least * inverse);
  const auto as_codes = [](Value numbers) { return cast(cast(numbers, DType::i32), DType::u8); };
  return dequantize(as_codes(min(round(x * inverse) + zero, 255)), scale, as_codes(zero));
}

}  // namespace supple
