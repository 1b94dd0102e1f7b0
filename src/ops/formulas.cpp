#include "ops/formulas.h"

#include <cmath>
#include <map>
#include <numbers>

#include "ir/promotion.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

using std::numbers::pi;

/// True for -0 as well.
Value has_minus(Value x) { return lt(x, 0) | lt(1 / x, 0); }

Value with_sign_of(Value magnitude, Value x) {
  return magnitude * (1 - 2 * cast(has_minus(x), magnitude.dtype()));
}

/// `direct`, or near 0 the series x + curve * x^2, where adding 1 would lose x's digits.
Value near_zero(Value x, double curve, Value direct) {
  return where(lt(abs(x), 1e-5), x * (1 + curve * x), direct);
}

Value complementary_error(Value x) {
  // Laplace's continued fraction, where 1 - erf(x) would cancel.
  constexpr double start = 1.25;
  const Value far = cast(max(x, start), DType::f64);
  Value fraction = far;
  for (int term = x.dtype() == DType::f64 ? 100 : 32; term > 0; --term)
    fraction = far + 0.5 * term / fraction;
  const Value tail = exp(-far * far) * std::numbers::inv_sqrtpi / fraction;
  return where(gt(x, start), cast(tail, x.dtype()), 1 - erf(x));
}

Value log_gamma_by_series(Value x) {
  // Stirling's series at a point moved up to where it converges, reflected for x below a half.
  constexpr int shift = 8;
  const Value is_reflected = lt(x, 0.5);
  const Value y = where(is_reflected, 1 - x, x);
  const Value z = y + shift;
  const Value w = 1 / (z * z);
  Value value = (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) +
                (1.0 / 12 - w * (1.0 / 360 - w * (1.0 / 1260 - w * (1.0 / 1680)))) / z;
  for (int step = 0; step < shift; ++step) value = value - log(y + step);
  value = where(is_reflected, log(pi / abs(sin(pi * (x - round(x))))) - value, value);
  return where(eq(abs(x), HUGE_VAL), HUGE_VAL, value);
}

Value angle(Value y, Value x) {
  const Value slope = where(eq(abs(y), abs(x)), cast(ne(y, 0), y.dtype()), abs(y) / abs(x));
  const Value acute = atan(slope);
  return with_sign_of(where(has_minus(x), pi - acute, acute), y);
}

Value length(Value x, Value y) {
  const Value longer = max(abs(x), abs(y));
  const Value ratio = where(eq(longer, 0), 0, min(abs(x), abs(y)) / longer);
  return where(eq(abs(x), HUGE_VAL) | eq(abs(y), HUGE_VAL), HUGE_VAL,
               longer * sqrt(1 + ratio * ratio));
}

/// 2 to this power in i64, which wraps to 0 for a count that is negative or above 63.
Value power_of_two(Value count) {
  const Tensor powers = Tensor::empty(DType::i64, {65});
  for (int i = 0; i <= 64; ++i)
    powers.data<std::uint64_t>()[i] = i < 64 ? std::uint64_t{1} << i : 0;
  return take(constant(count.graph(), powers), 0, where(lt(count, 0) | gt(count, 64), 64, count));
}

Value shifted_right(Value x, Value count) {
  const Value is_gone = lt(count, 0) | gt(count, 62);
  // The complement of a negative number is not negative, so truncation rounds it down.
  const Value minus = cast(lt(x, 0), DType::i64);
  const Value flip = 1 - 2 * minus;
  const Value quotient = div_trunc((x + minus) * flip, power_of_two(where(is_gone, 0, count)));
  return where(is_gone, 0, quotient) * flip - minus;
}

struct Formula {
  Value (*apply)(Value, Value);
  bool needs_64_bits = false;
};

const std::map<Op, Formula> formulas = {
    {Op::trunc,
     {[](Value x, Value) { return is_float(x.dtype()) ? with_sign_of(floor(abs(x)), x) : x; }}},
    {Op::log2, {[](Value x, Value) { return log(x) / std::numbers::ln2; }, true}},
    {Op::log10, {[](Value x, Value) { return log(x) / std::numbers::ln10; }, true}},
    {Op::log1p, {[](Value x, Value) { return near_zero(x, -0.5, log(1 + x)); }, true}},
    {Op::expm1, {[](Value x, Value) { return near_zero(x, 0.5, exp(x) - 1); }, true}},
    {Op::normal_cdf, {[](Value x, Value) { return (erf(x / std::numbers::sqrt2) + 1) * 0.5; }}},
    {Op::erfc, {[](Value x, Value) { return complementary_error(x); }}},
    {Op::lgamma, {[](Value x, Value) { return log_gamma_by_series(x); }, true}},
    {Op::atan2, {angle}},
    {Op::hypot, {length}},
    {Op::copysign, {[](Value x, Value y) { return with_sign_of(abs(x), y); }}},
    {Op::fmod, {[](Value x, Value y) { return x - div_trunc(x, y) * y; }}},
    {Op::shl, {[](Value x, Value count) { return x * power_of_two(count); }, true}},
    {Op::shr, {shifted_right, true}},
};

}  // namespace

bool has_formula(Op op) { return formulas.contains(op); }

Value by_formula(const Node& node) {
  const Formula& formula = formulas.at(node.op);
  const DType dtype = operand_dtype(node, 0);
  const DType widest = is_float(dtype) ? DType::f64 : DType::i64;
  const auto widened = [&](Value x) {
    return cast(cast(x, dtype), formula.needs_64_bits ? widest : computed_in(dtype));
  };
  const Value x = widened(node.operands[0]);
  const Value y = cast(formula.apply(x, widened(node.operands.back())), dtype);
  return node.types[0].is_scalar() ? apply(Op::scalar, {y}) : y;
}

}  // namespace supple::ops
