// Elementwise maths on values and C++ numbers, with PyTorch's meaning.
#pragma once

#include "ops/build.h"

namespace supple::ops {

#define SUPPLE_ELEMENTWISE(name, arity, ...) SUPPLE_ARITY_##arity(name)
#define SUPPLE_ARITY_1(name) \
  inline Value name(Value x) { return apply(Op::name, {x}); }
#define SUPPLE_ARITY_2(name) \
  Value name(ValueOrNumber auto x, ValueOrNumber auto y) { return binary(Op::name, x, y); }
#include "ir/ops.def"
#undef SUPPLE_ARITY_1
#undef SUPPLE_ARITY_2

Value gt(ValueOrNumber auto x, ValueOrNumber auto y) { return lt(y, x); }
Value ge(ValueOrNumber auto x, ValueOrNumber auto y) { return le(y, x); }

Value where(Value condition, ValueOrNumber auto x, ValueOrNumber auto y) {
  return apply(Op::where, {condition, lift(condition, x), lift(condition, y)});
}

Value clamp(Value x, ValueOrNumber auto low, ValueOrNumber auto high) {
  return min(max(x, low), high);
}

/// `x` in the dtype that arithmetic on it uses: f32 for the 16-bit floats.
Value widen(Value x);
/// `x` as floats that arithmetic can use: integers and bool become f32 too.
Value widen_to_float(Value x);
/// `x` in the dtype in which scans, sorts and scatters work: widened, or i64.
Value widest_of_kind(Value x);
/// Whether each element is other than zero.
Value truth(Value x);
Value logical_not(Value x);
Value sigmoid(Value x);
/// log(1 + exp(x)), with no overflow.
Value softplus(Value x);
/// -1, 0 or 1, and 0 for NaN.
Value sign(Value x);

// Python's `//` and `%`. Both operands have the dtype of the result.
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);

// These keep their axes, with size 1.
Value sum(Value x, Axes axes);
Value mean(Value x, const Axes& axes);

/// In two passes, as E[x^2] - E[x]^2 loses a small spread on a large mean. The second also measures
/// the first one's rounding and takes it out, so that equal numbers have no spread at all.
struct Moments {
  Moments(Value x, const Axes& axes);

  Value centre;
  Value variance;
};

/// How many elements a reduction over `axes` folds into each result.
Expr count_along(Value x, const Axes& axes);

}  // namespace supple::ops

namespace supple {

inline Value operator-(Value x) { return ops::neg(x); }
inline Value operator&(Value a, Value b) { return ops::bit_and(a, b); }
inline Value operator|(Value a, Value b) { return ops::bit_or(a, b); }

}  // namespace supple
