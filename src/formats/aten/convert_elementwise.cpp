// ATen's elementwise arithmetic, comparisons and logic.
#include <cmath>
#include <numbers>

#include "formats/aten/call.h"
#include "ir/arithmetic.h"

namespace supple::aten {
namespace {

using namespace ops;

/// One op's operands in the dtype that it computes in, so that its result is rounded only once.
class Promoted {
 public:
  explicit Promoted(const Values& operands, bool to_float = false)
      : dtype_(common_dtype(operands)) {
    if (to_float && !is_float(dtype_)) dtype_ = DType::f32;
  }
  /// An operand, which is rounded to the result's dtype first.
  Value operator()(Value x) const { return widen(cast(x, dtype_)); }
  /// A setting such as `alpha`, which is not.
  [[nodiscard]] Value setting(Value x) const { return cast(x, computed_in(dtype_)); }
  /// The second operand of a product or a quotient is not rounded either, if it is one number.
  [[nodiscard]] Value factor(Value x) const { return x.rank() == 0 ? setting(x) : (*this)(x); }
  [[nodiscard]] Value result(Value x) const { return cast(x, dtype_); }
  [[nodiscard]] DType dtype() const { return dtype_; }

 private:
  DType dtype_;
};

Converter unary(Op op) {
  return [op](AtenCall& call) { return apply(op, {call.input()}); };
}

Converter binary_op(Op op, bool swapped = false) {
  return [=](AtenCall& call) {
    const Value x = call.input();
    const Value y = call.value("other");
    return swapped ? apply(op, {y, x}) : apply(op, {x, y});
  };
}

Converter logical(Op op) {
  return
      [op](AtenCall& call) { return apply(op, {truth(call.input()), truth(call.value("other"))}); };
}

/// A function of one real number.
Converter real_function(Value (*function)(Value)) {
  return [function](AtenCall& call) {
    const Promoted in({call.input()}, true);
    return in.result(function(in(call.input())));
  };
}

Converter real_function(Value (*function)(Value, Value)) {
  return [function](AtenCall& call) {
    const Promoted in({call.input(), call.value("other")}, true);
    return in.result(function(in(call.input()), in(call.value("other"))));
  };
}

Converter addition(Op op, bool swapped = false) {
  return [=](AtenCall& call) {
    Value x = call.input();
    Value y = call.value("other");
    if (swapped) std::swap(x, y);
    const std::optional<Number> alpha = single_number(call.value("alpha", 1));
    if (alpha && as_real(*alpha) == 1) return apply(op, {x, y});
    const Promoted in({x, y});
    return in.result(apply(op, {in(x), in(y)*in(call.value("alpha"))}));
  };
}

Value product(Op op, Value x, Value y) {
  const Promoted in({x, y}, op == Op::div);
  return is_half(in.dtype()) ? in.result(apply(op, {in(x), in.factor(y)})) : apply(op, {x, y});
}

Value divide(Value x, Value y, const std::string& rounding) {
  if (rounding.empty()) return product(Op::div, x, y);
  const Promoted in({x, y});
  if (rounding == "floor") return in.result(floor_divide(in(x), in.factor(y)));
  if (!is_float(in.dtype())) return div_trunc(x, y);
  return y.rank() == 0 ? in.result(trunc(in(x) / in.factor(y))) : trunc(x / y);
}

Value power(AtenCall& call) {
  const Value base = call.input();
  const Value exponent = call.value("exponent");
  const Promoted in({base, exponent});
  if (in.dtype() == DType::boolean) throw Unsupported{"it raises bool to a power"};
  const auto number = exponent.type().is_scalar() ? single_number(exponent) : std::nullopt;
  const double fixed = number ? as_real(*number) : NAN;
  if (!is_float(in.dtype())) {
    if (fixed < 0) fail("an integer cannot be raised to the power {}", fixed);
    return pow(base, exponent);
  }
  const Value x = in(base);
  if (fixed == 1) return in.result(copy(x));
  if (fixed == 0.5 && in.dtype() != DType::f16) return in.result(sqrt(x));
  if (fixed == -0.5 && in.dtype() != DType::f16) return in.result(1 / sqrt(x));
  if (fixed == -1) return in.result(1 / x);
  if (fixed == -2) return in.result(1 / (x * x));
  return pow(base, exponent);
}

Value clamp_between(AtenCall& call) {
  Value x = call.input();
  const Value low = clamp_bound(call, "min", true);
  const Value high = clamp_bound(call, "max", false);
  Values given = {x, low, high};
  std::erase(given, Value());
  const DType dtype = common_dtype(given);
  x = cast(x, dtype);
  if (low) x = max(x, cast(low, dtype));
  return high ? min(x, cast(high, dtype)) : x;
}

Value lerp(AtenCall& call) {
  const Promoted in({call.input(), call.value("end")});
  const Value start = in(call.input());
  const Value end = in(call.value("end"));
  const Value weight = in.setting(call.value("weight"));
  // Measuring from the nearer end makes both ends exact.
  const Value is_near = lt(abs(weight), 0.5);
  return in.result(where(is_near, weight, weight - 1) * (end - start) + where(is_near, start, end));
}

Converter add_combined(Op op) {
  return [op](AtenCall& call) {
    const Value a = call.value("tensor1");
    const Value b = call.value("tensor2");
    const Promoted in({call.input(), a, b});
    return in.result(in(call.input()) +
                     apply(op, {in.setting(call.value("value", 1)) * in(a), in(b)}));
  };
}

Value round_to_decimals(AtenCall& call) {
  const Value x = call.input();
  const int64_t decimals = call.integer("decimals", 0);
  if (decimals == 0) return round(x);
  const double scale = std::pow(10.0, std::abs(decimals));
  const Value wide = widen(x);
  return cast(decimals > 0 ? round(wide * scale) / scale : round(wide / scale) * scale, x.dtype());
}

Value is_infinite(Value x) { return is_float(x.dtype()) ? eq(abs(x), HUGE_VAL) : is_nan(x); }

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::f16: return 65504;
    case DType::bf16: return 0x1.fep127;
    case DType::f32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Value nan_to_num(AtenCall& call) {
  const Value x = call.input();
  const double largest = largest_finite(x.dtype());
  const Value nan = call.value("nan", 0.0);
  const Value highest = call.value("posinf", largest);
  const Value lowest = call.value("neginf", -largest);
  if (!is_float(x.dtype())) return copy(x);
  return where(is_nan(x), nan, where(eq(x, HUGE_VAL), highest, where(eq(x, -HUGE_VAL), lowest, x)));
}

/// Min or max, with NaN only where both operands are.
Converter skipping_nan(Op op) {
  return [op](AtenCall& call) {
    const Promoted in({call.input(), call.value("other")});
    const Value x = in(call.input());
    const Value y = in(call.value("other"));
    return in.result(where(is_nan(x), y, where(is_nan(y), x, apply(op, {x, y}))));
  };
}

Value log_add_exp(Value a, Value b) {
  return where(is_infinite(a) & eq(a, b), a, max(a, b) + log1p(exp(-abs(a - b))));
}

Value x_log_y(Value x, Value y) { return where(is_nan(y), y, where(eq(x, 0), 0, x * log(y))); }

Value bitwise_not(AtenCall& call) {
  const Value x = call.input();
  return x.dtype() == DType::boolean ? logical_not(x) : bit_xor(x, -1);
}

Value masked_fill(AtenCall& call) {
  const Value x = call.input();
  return where(call.value("mask"), cast(call.value("value"), x.dtype()), x);
}

Value signum(AtenCall& call) {
  return call.input().dtype() == DType::boolean ? copy(call.input()) : sign(call.input());
}

}  // namespace

Value clamp_bound(AtenCall& call, AtenCall::Name name, bool is_lower) {
  const Value bound = call.optional(name);
  const DType dtype = call.input().dtype();
  if (!bound || !bound.type().is_scalar() || bound.dtype() != DType::i64 || is_float(dtype) ||
      dtype == DType::i64 || dtype == DType::boolean) {
    return bound;
  }
  const Expr given = call.size(name);
  const Expr lowest = std::get<int64_t>(identity_of(Op::max, dtype));
  const Expr highest = std::get<int64_t>(identity_of(Op::min, dtype));
  require(bound, is_lower ? given : lowest, sym::Relation::at_most, is_lower ? highest : given,
          strformat("`{}` is outside the range of {}", name, dtype));
  return size(call.graph(), is_lower ? sym::max(given, lowest) : sym::min(given, highest));
}

Converters elementwise_converters() {
  using std::numbers::pi;
  Converters table = {
      {"__and__", binary_op(Op::bit_and)},
      {"__lshift__", binary_op(Op::shl)},
      {"__or__", binary_op(Op::bit_or)},
      {"__rshift__", binary_op(Op::shr)},
      {"__xor__", binary_op(Op::bit_xor)},
      {"add", addition(Op::add)},
      {"addcdiv", add_combined(Op::div)},
      {"addcmul", add_combined(Op::mul)},
      {"bitwise_and", binary_op(Op::bit_and)},
      {"bitwise_left_shift", binary_op(Op::shl)},
      {"bitwise_not", bitwise_not},
      {"bitwise_or", binary_op(Op::bit_or)},
      {"bitwise_right_shift", binary_op(Op::shr)},
      {"bitwise_xor", binary_op(Op::bit_xor)},
      {"clamp", clamp_between},
      {"clamp_max", clamp_between},
      {"clamp_min", clamp_between},
      {"clip", clamp_between},
      {"deg2rad", real_function([](Value x) { return x * (pi / 180); })},
      {"div",
       [](AtenCall& c) { return divide(c.input(), c.value("other"), c.text("rounding_mode")); }},
      {"exp2", real_function([](Value x) { return pow(2, x); })},
      {"floor_divide", [](AtenCall& c) { return divide(c.input(), c.value("other"), "floor"); }},
      {"fmax", skipping_nan(Op::max)},
      {"fmin", skipping_nan(Op::min)},
      {"frac", real_function([](Value x) { return x - trunc(x); })},
      {"ge", binary_op(Op::le, true)},
      {"gt", binary_op(Op::lt, true)},
      {"isfinite",
       [](AtenCall& c) { return logical_not(is_infinite(c.input()) | is_nan(c.input())); }},
      {"isinf", [](AtenCall& c) { return is_infinite(c.input()); }},
      {"isnan", unary(Op::is_nan)},
      {"lerp", lerp},
      {"logaddexp", real_function(log_add_exp)},
      {"logical_and", logical(Op::bit_and)},
      {"logical_not", [](AtenCall& c) { return logical_not(c.input()); }},
      {"logical_or", logical(Op::bit_or)},
      {"logical_xor", logical(Op::bit_xor)},
      {"masked_fill", masked_fill},
      {"maximum", binary_op(Op::max)},
      {"minimum", binary_op(Op::min)},
      {"mul", [](AtenCall& c) { return product(Op::mul, c.input(), c.value("other")); }},
      {"nan_to_num", nan_to_num},
      {"pow", power},
      {"rad2deg", real_function([](Value x) { return x * (180 / pi); })},
      {"reciprocal", real_function([](Value x) { return 1 / x; })},
      {"remainder",
       [](AtenCall& c) {
         const Promoted in({c.input(), c.value("other")});
         return in.result(remainder(in(c.input()), in(c.value("other"))));
       }},
      {"round", round_to_decimals},
      {"rsqrt", real_function([](Value x) { return 1 / sqrt(x); })},
      {"rsub", addition(Op::sub, true)},
      {"sgn", signum},
      {"sign", signum},
      {"signbit", [](AtenCall& c) { return lt(copysign(1, widen_to_float(c.input())), 0); }},
      {"square", [](AtenCall& c) { return pow(c.input(), 2); }},
      {"sub", addition(Op::sub)},
      {"true_divide", [](AtenCall& c) { return divide(c.input(), c.value("other"), ""); }},
      {"where",
       [](AtenCall& c) { return where(truth(c.input()), c.value("self"), c.value("other")); }},
      {"xlogy", real_function(x_log_y)},
  };
  // ATen knows these by our names.
  for (const Op op :
       {Op::abs,  Op::acos,  Op::acosh, Op::asin, Op::asinh, Op::atan,  Op::atanh,   Op::ceil,
        Op::cos,  Op::cosh,  Op::erf,   Op::erfc, Op::exp,   Op::expm1, Op::floor,   Op::lgamma,
        Op::log,  Op::log10, Op::log1p, Op::log2, Op::neg,   Op::relu,  Op::sigmoid, Op::sin,
        Op::sinh, Op::sqrt,  Op::tan,   Op::tanh, Op::trunc}) {
    table.emplace(to_string(op), unary(op));
  }
  for (const Op op : {Op::atan2, Op::copysign, Op::eq, Op::fmod, Op::hypot, Op::le, Op::lt, Op::ne})
    table.emplace(to_string(op), binary_op(op));
  return table;
}

}  // namespace supple::aten
