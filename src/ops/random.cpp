#include "ops/random.h"

#include <cmath>
#include <map>
#include <numbers>

#include "ir/promotion.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::ops {

Value random_bits(Value key, int64_t stream, const Shape& shape) {
  constexpr int position_bits = 44;
  return philox(key, numbered(key.graph(), shape) + (stream << position_bits));
}

Value unit_interval(Value bits, DType dtype) {
  static const std::map<DType, int> significand_bits = {
      {DType::f16, 11}, {DType::bf16, 8}, {DType::f32, 24}, {DType::f64, 53}};
  if (!is_float(dtype)) fail("it cannot make {}", dtype);
  const int digits = significand_bits.at(dtype);
  Value whole = bit_and(bits, (int64_t{1} << digits) - 1);
  if (dtype != DType::f64) whole = cast(whole, DType::i32);
  return cast(whole, computed_in(dtype)) * std::ldexp(1, -digits);
}

/// By the Box-Muller transform.
Value standard_normal(Value bits, Value more_bits, DType dtype) {
  const Value radius = sqrt(log(1 - unit_interval(bits, computed_in(dtype))) * -2);
  return radius * cos(unit_interval(more_bits, computed_in(dtype)) * (2 * std::numbers::pi));
}

}  // namespace supple::ops
