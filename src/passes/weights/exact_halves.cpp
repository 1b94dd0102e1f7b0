#include "passes/weights/exact_halves.h"

#include <algorithm>
#include <bit>

#include "base/matrix.h"

namespace supple {
namespace {

using std::int64_t;
using std::uint32_t;

constexpr uint32_t least_normal_f16 = std::bit_cast<uint32_t>(0x1p-14F);
constexpr uint32_t greatest_f16 = std::bit_cast<uint32_t>(65504.0F);

bool is_by_columns(const Tensor& matrix) { return matrix.strides()[0] < matrix.strides()[1]; }

/// A number below the least normal one of f16, in units of its least step.
float in_f16_steps(uint32_t magnitude) {
  return std::bit_cast<float>(std::min(magnitude, least_normal_f16)) * 0x1p24F;
}

/// Whether `is_spoiled` gives 0 for the bits of each number. Most weights fail in the first row.
bool spares_all(const Tensor& matrix, auto is_spoiled) {
  const Tensor rows = is_by_columns(matrix) ? turned(matrix) : matrix;
  const int64_t length = rows.shape()[1];
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    const Tensor line = rows.view({length}, {rows.strides()[1]}, row * rows.strides()[0]).dense();
    uint32_t spoiled = 0;
    for (const float x : std::span(line.data<float>(), length))
      spoiled |= is_spoiled(std::bit_cast<uint32_t>(x));
    if (spoiled != 0) return false;
  }
  return true;
}

}  // namespace

bool fits_f16(const Tensor& matrix) {
  return spares_all(matrix, [](uint32_t bits) {
    const uint32_t magnitude = bits & INT32_MAX;
    const float steps = in_f16_steps(magnitude);
    const bool is_whole = static_cast<float>(static_cast<std::int32_t>(steps)) == steps;
    return (bits & 0x1fff) | static_cast<uint32_t>(magnitude > greatest_f16) |
           static_cast<uint32_t>(!is_whole);
  });
}

bool fits_bf16(const Tensor& matrix) {
  return spares_all(matrix, [](uint32_t bits) { return bits & 0xffff; });
}

Tensor exact_halves(const Tensor& matrix, DType dtype) {
  if (dtype == DType::bf16) {
    // A bf16 is the upper half of the f32 of the same value.
    return Tensor::borrow(dtype, matrix.shape(), matrix.data(), matrix.owner())
        .view(matrix.shape(), {2 * matrix.strides()[0], 2 * matrix.strides()[1]}, 1);
  }
  if (is_by_columns(matrix)) return turned(exact_halves(turned(matrix), dtype));
  const Tensor numbers = matrix.dense();
  Tensor halves = Tensor::empty(dtype, matrix.shape());
  std::ranges::transform(std::span(numbers.data<float>(), numbers.element_count()),
                         halves.data<std::uint16_t>(), [](float x) {
                           const auto bits = std::bit_cast<uint32_t>(x);
                           const uint32_t magnitude = bits & INT32_MAX;
                           // Past the least normal number, f16 counts on as f32 does.
                           const uint32_t normal =
                               (std::max(magnitude, least_normal_f16) - least_normal_f16) >> 13;
                           const auto steps = static_cast<std::int32_t>(in_f16_steps(magnitude));
                           return static_cast<std::uint16_t>(bits >> 31 << 15 | (normal + steps));
                         });
  return halves;
}

}  // namespace supple
