// ONNX's elementwise ops.
#include <cmath>
#include <limits>

#include "formats/onnx/call.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/narrow_types.h"
#include "formats/onnx/string_codes.h"
#include "ir/promotion.h"

namespace supple::onnx {
namespace {

using ops::apply;
using ops::binary;
using ops::cast;

Converter unary(Op op) {
  return [op](OnnxCall& call) {
    return Values{cast(apply(op, call.alike_inputs(1)), call.input(0).dtype())};
  };
}

Converter direct(Op op) {
  return [op](OnnxCall& call) {
    return Values{apply(op, call.alike_inputs(info(op).operands.size()))};
  };
}

Converter swapped(Op op) {
  return [op](OnnxCall& call) {
    const Values inputs = call.alike_inputs(2);
    return Values{binary(op, inputs[1], inputs[0])};
  };
}

Value fold(Op op, const Values& inputs) {
  Value result = inputs[0];
  for (const Value next : std::span(inputs).subspan(1)) result = binary(op, result, next);
  return result;
}

Converter variadic(Op op) {
  return [op](OnnxCall& call) { return Values{fold(op, call.alike_inputs())}; };
}

Values divide(OnnxCall& call) {
  return {apply(is_float(call.input(0).dtype()) ? Op::div : Op::div_trunc, call.alike_inputs(2))};
}

Values modulo(OnnxCall& call) {
  const Value divisor = call.alike_inputs(2)[1];
  const Value rest = binary(Op::fmod, call.input(0), divisor);
  if (call.flag("fmod")) return {rest};
  // The result takes the divisor's sign, even when it is zero.
  const Value is_negative = binary(Op::lt, divisor, 0);
  const Value signs_differ = binary(Op::ne, binary(Op::lt, rest, 0), is_negative);
  const Value magnitude = apply(Op::abs, {rest});
  return {ops::where(binary(Op::eq, rest, 0),
                     ops::where(is_negative, apply(Op::neg, {magnitude}), magnitude),
                     ops::where(signs_differ, rest + divisor, rest))};
}

Values power(OnnxCall& call) {
  const Value base = call.input(0);
  const Value exponent = call.input(1);
  DType working = base.dtype();
  if (exponent.dtype() != working) {
    if (is_float(working)) {
      working = promote(computed_in(working), exponent.dtype());
    } else {
      working = is_float(exponent.dtype()) ? DType::f64 : DType::i64;
    }
  }
  return {cast(binary(Op::pow, cast(base, working), cast(exponent, working)), base.dtype())};
}

Value clip(OnnxCall& call) {
  static const std::map<DType, double> largest = {{DType::f16, 0x1.ffcp15},
                                                  {DType::bf16, 0x1.fep127},
                                                  {DType::f32, std::numeric_limits<float>::max()},
                                                  {DType::f64, std::numeric_limits<double>::max()}};
  Value x = call.input(0);
  const auto limit = [&](Op op, std::string_view name, size_t position, double sign) {
    // Before opset 11 the bounds are attributes. A missing one is finite, so it clips an infinity.
    if (const std::optional<double> number = call.real(name)) return binary(op, x, *number);
    if (const Value given = call.optional_input(position))
      return binary(op, x, cast(given, x.dtype()));
    return is_float(x.dtype()) ? binary(op, x, sign * largest.at(x.dtype())) : x;
  };
  x = limit(Op::max, "min", 1, -1);
  return limit(Op::min, "max", 2, 1);
}

Values signum(OnnxCall& call) {
  const Value x = call.input(0);
  const Value is_nonzero = binary(Op::lt, 0, apply(Op::abs, {cast(x, DType::f64)}));
  const Value unit = cast(binary(Op::lt, 0, x), x.dtype()) - cast(binary(Op::lt, x, 0), x.dtype());
  return {ops::where(is_nonzero, unit, x)};
}

Values is_infinite(OnnxCall& call) {
  const Value x = call.input(0);
  const auto equals = [&](double infinity, bool wanted) {
    return binary(Op::eq, x, wanted ? infinity : NAN);
  };
  return {binary(Op::bit_or, equals(-INFINITY, call.flag("detect_negative", true)),
                 equals(INFINITY, call.flag("detect_positive", true)))};
}

Values cast_to(OnnxCall& call, DType dtype) {
  // These apply only to casts to the 8-bit floats, which are refused anyway.
  call.attribute("saturate");
  call.attribute("round_mode");
  const NarrowType* type = call.datum(0).narrow;
  if (type == nullptr || type->offset == 0) return {cast(call.input(0), dtype)};
  return {cast(cast(call.input(0), DType::i32) + type->offset, dtype)};
}

Results convert_cast(OnnxCall& call) {
  const int64_t wanted = call.integer("to");
  (void)call.input(0);
  if ((call.datum(0).narrow == &string_type) != (wanted == string_data_type))
    fail("a cast from {} to {} is not supported", type_name(call.datum(0)), type_name(wanted));
  if (wanted == string_data_type) return std::vector{call.datum(0)};
  if (wanted == uint32_type.data_type)
    return std::vector{Datum(wrapped(cast_to(call, DType::i64)[0], uint32_type), &uint32_type)};
  return cast_to(call, dtype_from_onnx(wanted));
}

Value bit_shift(OnnxCall& call) {
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return apply(is_left ? Op::shl : Op::shr, call.alike_inputs(2));
}

}  // namespace

Converters math_converters() {
  Converters table = {
      {"Add", direct(Op::add)},
      {"And", direct(Op::bit_and)},
      {"BitShift", bit_shift},
      {"BitwiseAnd", direct(Op::bit_and)},
      {"BitwiseNot", [](OnnxCall& call) { return Values{binary(Op::bit_xor, call.input(0), -1)}; }},
      {"BitwiseOr", direct(Op::bit_or)},
      {"BitwiseXor", direct(Op::bit_xor)},
      {"Cast", convert_cast},
      {"CastLike", [](OnnxCall& call) { return cast_to(call, call.input(1).dtype()); }},
      {"Clip", clip},
      {"Div", divide},
      {"Equal", direct(Op::eq)},
      {"Expm1", unary(Op::expm1)},
      {"Greater", swapped(Op::lt)},
      {"GreaterOrEqual", swapped(Op::le)},
      {"IsInf", is_infinite},
      {"IsNaN", direct(Op::is_nan)},
      {"Less", direct(Op::lt)},
      {"LessOrEqual", direct(Op::le)},
      {"Log1p", unary(Op::log1p)},
      {"Max", variadic(Op::max)},
      {"Mean",
       [](OnnxCall& call) {
         return Values{fold(Op::add, call.alike_inputs()) / call.alike_inputs().size()};
       }},
      {"Min", variadic(Op::min)},
      {"Mod", modulo},
      {"Mul", direct(Op::mul)},
      {"Not", [](OnnxCall& call) { return Values{binary(Op::eq, call.input(0), 0)}; }},
      {"Or", direct(Op::bit_or)},
      {"Pow", power},
      {"Reciprocal", [](OnnxCall& call) { return Values{1 / call.input(0)}; }},
      {"Relu", unary(Op::relu)},
      {"Sigmoid", unary(Op::sigmoid)},
      {"Sign", signum},
      {"Sub", direct(Op::sub)},
      {"Sum", variadic(Op::add)},
      {"Where",
       [](OnnxCall& call) {
         return Values{ops::where(call.input(0), call.input(1), call.input(2))};
       }},
      {"Xor", direct(Op::bit_xor)},
  };
  for (const auto& [op, name] : unary_functions) table.emplace(name, unary(op));
  return table;
}

}  // namespace supple::onnx
