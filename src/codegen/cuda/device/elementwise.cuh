// The elementwise ops, under their names in `ir/ops.def`.
#pragma once

#include "base/philox.h"
#include "types.cuh"

namespace op {

// clang-format off
#define SUPPLE_UNARY(name, function) \
  inline f32 name(f32 a) { return ::function##f(a); } \
  inline f64 name(f64 a) { return ::function(a); }
#define SUPPLE_BINARY(name) \
  inline f32 name(f32 a, f32 b) { return ::name##f(a, b); } \
  inline f64 name(f64 a, f64 b) { return ::name(a, b); }
#define SUPPLE_MATH(name) SUPPLE_UNARY(name, name)
#define SUPPLE_ROUNDING(name, function) \
  SUPPLE_UNARY(name, function) \
  template <class T> T name(T a) { return a; }

SUPPLE_ROUNDING(floor, floor) SUPPLE_ROUNDING(ceil, ceil) SUPPLE_ROUNDING(round, rint)
SUPPLE_ROUNDING(trunc, trunc) SUPPLE_UNARY(abs, fabs)
SUPPLE_MATH(sqrt)  SUPPLE_MATH(exp)   SUPPLE_MATH(log)   SUPPLE_MATH(erf)   SUPPLE_MATH(tanh)
SUPPLE_MATH(sin)   SUPPLE_MATH(cos)   SUPPLE_MATH(tan)   SUPPLE_MATH(asin)  SUPPLE_MATH(acos)
SUPPLE_MATH(atan)  SUPPLE_MATH(sinh)  SUPPLE_MATH(cosh)  SUPPLE_MATH(asinh) SUPPLE_MATH(acosh)
SUPPLE_MATH(atanh) SUPPLE_MATH(log2)  SUPPLE_MATH(log10) SUPPLE_MATH(log1p) SUPPLE_MATH(expm1)
SUPPLE_MATH(erfc)  SUPPLE_MATH(lgamma)
SUPPLE_BINARY(fmod) SUPPLE_BINARY(pow) SUPPLE_BINARY(atan2) SUPPLE_BINARY(hypot)
SUPPLE_BINARY(copysign)

template <class T> T normal_cdf(T a) { return (erf(a * T(0.7071067811865476)) + T(1)) * T(0.5); }
template <class T> T copy(T a) { return a; }
template <class T> T neg(T a) { return T(-ring(a)); }
template <class T> T abs(T a) { return a < T(0) ? neg(a) : a; }
template <class T> bool is_nan(T a) { return a != a; }
template <class T> T add(T a, T b) { return T(ring(a) + ring(b)); }
template <class T> T sub(T a, T b) { return T(ring(a) - ring(b)); }
template <class T> T mul(T a, T b) { return T(ring(a) * ring(b)); }
template <class T> T div(T a, T b) { return a / b; }
template <class T> T min(T a, T b) { return a != a || a < b ? a : b; }
template <class T> T max(T a, T b) { return a != a || a > b ? a : b; }
template <class T> T bit_and(T a, T b) { return T(a & b); }
template <class T> T bit_or(T a, T b) { return T(a | b); }
template <class T> T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> T shl(T a, T b) { return ring(b) < 8 * sizeof(T) ? T(ring(a) << b) : T(0); }
template <class T> T shr(T a, T b) { return ring(b) < 8 * sizeof(T) ? T(a >> b) : T(-(a < T(0))); }
template <class T> bool eq(T a, T b) { return a == b; }
template <class T> bool ne(T a, T b) { return a != b; }
template <class T> bool lt(T a, T b) { return a < b; }
template <class T> bool le(T a, T b) { return a <= b; }
template <class T> T where(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

inline i64 philox(i64 a, i64 b) { return i64(supple::philox::bits(u64(a), u64(b))); }

/// The kernel reports a zero divisor.
template <class T>
T div_trunc(T a, T b) {
  if (b == 0) return a;
  return i64(b) == -1 ? neg(a) : T(a / b);
}

template <class T>
T fmod(T a, T b) {
  return sub(a, mul(div_trunc(a, b), b));
}

template <class T>
T pow(T base, T exponent) {
  if (exponent < T(0) && abs(base) != 1) return 0;
  T result = 1;
  for (auto bits = ring(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = mul(result, base);
    base = mul(base, base);
  }
  return result;
}

}  // namespace op
