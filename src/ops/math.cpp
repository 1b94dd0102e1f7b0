#include "ops/math.h"

#include "ir/promotion.h"

namespace supple::ops {
namespace {

/// Whether truncating a quotient that left `rest` moved it up, and not down.
Value was_rounded_up(Value rest, Value divisor) {
  return ne(rest, 0) & ne(lt(rest, 0), lt(divisor, 0));
}

}  // namespace

Value widen(Value x) { return is_half(x.dtype()) ? cast(x, DType::f32) : x; }

Value widen_to_float(Value x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::f32); }

Value widest_of_kind(Value x) {
  return cast(x, is_float(x.dtype()) ? computed_in(x.dtype()) : DType::i64);
}

Value truth(Value x) { return cast(x, DType::boolean); }

Value logical_not(Value x) {
  return eq(truth(x), constant(x.graph(), tensor_of(int64_t{0}, DType::boolean)));
}

Value sigmoid(Value x) { return apply(Op::sigmoid, {x}); }

Value softplus(Value x) { return max(x, 0) + log1p(exp(-abs(x))); }

Value sign(Value x) { return cast(gt(x, 0), x.dtype()) - cast(lt(x, 0), x.dtype()); }

Value floor_divide(Value a, Value b) {
  const Value rest = fmod(a, b);
  const Value step = cast(was_rounded_up(rest, b), rest.dtype());
  if (!is_float(rest.dtype())) return div_trunc(a, b) - step;
  // Flooring a / b would be off by one where that quotient rounds up to a whole number.
  const Value quotient = (a - rest) / b - step;
  const Value below = floor(quotient);
  const Value nearest = where(gt(quotient - below, 0.5), below + 1, below);
  return where(eq(b, 0), a / b, where(eq(quotient, 0), copysign(0, a / b), nearest));
}

Value remainder(Value a, Value b) {
  const Value rest = fmod(a, b);
  return where(was_rounded_up(rest, b), rest + b, rest);
}

Value sum(Value x, Axes axes) { return reduce(Op::reduce_sum, x, std::move(axes)); }

Value mean(Value x, const Axes& axes) {
  return sum(x, axes) / size(x.graph(), count_along(x, axes));
}

Expr count_along(Value x, const Axes& axes) {
  Expr count = 1;
  for (const int64_t axis : axes) count = count * size_along(x, axis);
  return count;
}

Moments::Moments(Value x, const Axes& axes) {
  const Value rough = mean(x, axes);
  const Value offsets = x - rough;
  const Value error = mean(offsets, axes);
  centre = rough + error;
  variance = max(mean(offsets * offsets, axes) - error * error, 0);
}

}  // namespace supple::ops
