#include "formats/mlir/scalars.h"

#include <map>

namespace supple::mlir {
namespace {

/// An op's text up to its operands, for each kind of number.
struct Spelling {
  std::string_view on_floats;
  std::string_view on_signed;
  std::string_view on_unsigned = on_signed;
  std::string_view on_flags = on_unsigned;
};

/// Any other op is the one of its name in `math`, and leaves integers as they are.
const std::map<Op, Spelling> spellings = {
    {Op::neg, {"arith.negf"}},
    {Op::abs, {"math.absf", "math.absi", ""}},
    {Op::round, {"math.roundeven"}},
    {Op::add, {"arith.addf", "arith.addi", "arith.addi", "arith.ori"}},
    {Op::sub, {"arith.subf", "arith.subi"}},
    {Op::mul, {"arith.mulf", "arith.muli"}},
    {Op::div, {"arith.divf"}},
    {Op::div_trunc, {"", "arith.divsi", "arith.divui"}},
    {Op::fmod, {"arith.remf", "arith.remsi", "arith.remui"}},
    {Op::pow, {"math.powf", "math.ipowi"}},
    {Op::min, {"arith.minimumf", "arith.minsi", "arith.minui"}},
    {Op::max, {"arith.maximumf", "arith.maxsi", "arith.maxui"}},
    {Op::bit_and, {"", "arith.andi"}},
    {Op::bit_or, {"", "arith.ori"}},
    {Op::bit_xor, {"", "arith.xori"}},
    {Op::is_nan, {"arith.cmpf uno,", "arith.cmpi ne,"}},
    {Op::eq, {"arith.cmpf oeq,", "arith.cmpi eq,"}},
    {Op::ne, {"arith.cmpf une,", "arith.cmpi ne,"}},
    {Op::lt, {"arith.cmpf olt,", "arith.cmpi slt,", "arith.cmpi ult,"}},
    {Op::le, {"arith.cmpf ole,", "arith.cmpi sle,", "arith.cmpi ule,"}},
};

bool is_unsigned(DType dtype) { return dtype == DType::boolean || dtype == DType::u8; }

std::string spelling_of(Op op, DType dtype) {
  const auto found = spellings.find(op);
  if (found == spellings.end()) return is_float(dtype) ? strformat("math.{}", op) : "";
  const Spelling& row = found->second;
  if (is_float(dtype)) return std::string(row.on_floats);
  if (dtype == DType::boolean) return std::string(row.on_flags);
  return std::string(is_unsigned(dtype) ? row.on_unsigned : row.on_signed);
}

/// Dividing the lowest integer by -1 would trap, and so would a 0 in a vector's unused lanes.
Name divide_integers(Writer& out, Op op, DType dtype, const Names& x) {
  const std::string_view type = element_type(dtype);
  const auto divisor_is = [&](int64_t number) {
    return compute(out, Op::eq, dtype, {x[1], out.number(number, dtype)});
  };
  const auto choose = [&](const Name& condition, const Name& yes, const Name& no) {
    return out.op("arith.select {}, {}, {} : {}", condition, yes, no, type);
  };
  const auto divide = [&](const Name& divisor) {
    return out.op("{} {}, {} : {}", spelling_of(op, dtype), x[0], divisor, type);
  };
  const Name one = out.number(int64_t{1}, dtype);
  const Name divisor = choose(divisor_is(0), one, x[1]);
  if (is_unsigned(dtype)) return divide(divisor);
  const Name negates = divisor_is(-1);
  const Name y = divide(choose(negates, one, divisor));
  return choose(negates, compute(out, Op::neg, dtype, {y}), y);
}

}  // namespace

Name converted(Writer& out, const Name& x, DType from, DType to) {
  if (element_type(from) == element_type(to)) return x;
  if (to == DType::boolean) return compute(out, Op::ne, from, {x, out.number(int64_t{0}, from)});
  const auto via = [&](DType middle) {
    return converted(out, converted(out, x, from, middle), middle, to);
  };
  if ((is_half(from) && to != DType::f32) || (is_half(to) && from != DType::f32))
    return via(DType::f32);
  if (is_float(from) && !is_float(to) && size_of(to) < 4) return via(DType::i32);
  const bool widens = size_of(to) > size_of(from) || from == DType::boolean;
  std::string_view op = is_unsigned(from) ? "extui" : "extsi";
  if (is_float(from) && is_float(to)) {
    op = widens ? "extf" : "truncf";
  } else if (is_float(from)) {
    op = "fptosi";
  } else if (is_float(to)) {
    op = is_unsigned(from) ? "uitofp" : "sitofp";
  } else if (!widens) {
    op = "trunci";
  }
  return out.op("arith.{} {} : {} to {}", op, x, element_type(from), element_type(to));
}

Name compute(Writer& out, Op op, DType dtype, Names x) {
  if (op == Op::copy) return x[0];
  if (op == Op::philox) fail("MLIR has no such op");
  if (is_half(dtype) || (op == Op::pow && dtype == DType::u8)) {
    const DType wide = is_half(dtype) ? DType::f32 : DType::i32;
    for (Name& operand : x) operand = converted(out, operand, dtype, wide);
    const Name y = compute(out, op, wide, x);
    return info(op).type_rule == TypeRule::predicate ? y : converted(out, y, wide, dtype);
  }
  if (op == Op::is_nan) x.push_back(x[0]);
  if (op == Op::neg && !is_float(dtype))
    return compute(out, Op::sub, dtype, {out.number(int64_t{0}, dtype), x[0]});
  if (has_trait(op, trait::divides) && !is_float(dtype)) return divide_integers(out, op, dtype, x);
  const std::string spelling = spelling_of(op, dtype);
  return spelling.empty() ? x[0] : out.op("{} {} : {}", spelling, join(x), element_type(dtype));
}

bool needs_formula(Op op) {
  return op == Op::erfc || op == Op::lgamma || op == Op::normal_cdf || op == Op::hypot ||
         op == Op::shl || op == Op::shr;
}

}  // namespace supple::mlir
