// Elementwise ops. ONNX broadcasts as Supple does, but never promotes.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "formats/onnx/export/exporter.h"
#include "formats/onnx/functions.h"
#include "ir/promotion.h"

namespace supple::onnx {
namespace {

const std::map<Op, std::string_view> on_numbers = {
    {Op::add, "Add"},          {Op::bit_and, "BitwiseAnd"},
    {Op::bit_or, "BitwiseOr"}, {Op::bit_xor, "BitwiseXor"},
    {Op::div, "Div"},          {Op::div_trunc, "Div"},
    {Op::eq, "Equal"},         {Op::fmod, "Mod"},
    {Op::is_nan, "IsNaN"},     {Op::le, "LessOrEqual"},
    {Op::lt, "Less"},          {Op::max, "Max"},
    {Op::min, "Min"},          {Op::mul, "Mul"},
    {Op::ne, "Equal"},         {Op::pow, "Pow"},
    {Op::sub, "Sub"},
};

const std::map<Op, std::string_view> on_flags = {
    {Op::add, "Or"},      {Op::bit_and, "And"}, {Op::bit_or, "Or"},
    {Op::bit_xor, "Xor"}, {Op::eq, "Equal"},    {Op::max, "Or"},
    {Op::min, "And"},     {Op::mul, "And"},     {Op::ne, "Xor"},
};

/// The number in a constant that leaves the shape of what it meets alone.
std::optional<double> number_beside(Value x, Value constant) {
  const std::optional<Number> number = single_number(constant);
  return number && constant.rank() <= x.rank() ? std::optional(as_real(*number)) : std::nullopt;
}

/// The `x` of `not x`.
Value negated(Value value) {
  if (value.op() != Op::eq && value.op() != Op::bit_xor) return {};
  const Value x = value.operand(0);
  const double opposite = value.op() == Op::eq ? 0 : 1;
  const bool are_flags = x.dtype() == DType::boolean && value.dtype() == DType::boolean;
  return are_flags && number_beside(x, value.operand(1)) == opposite ? x : Value();
}

/// Runtimes fuse a `Clip` into the convolution before it.
std::optional<Name> emit_clip(Exporter& out, Value value) {
  const Value raised = value.operand(0);
  if (value.op() != Op::min || value.dtype() != DType::f32 || !out.is_private(raised, Op::max))
    return std::nullopt;
  const Value x = raised.operand(0);
  const std::optional<double> low = number_beside(x, raised.operand(1));
  const std::optional<double> high = number_beside(x, value.operand(1));
  if (!low || !high || !(*low <= *high) || x.dtype() != DType::f32) return std::nullopt;
  return out.add("Clip", {out[x], out.number(*low, DType::f32), out.number(*high, DType::f32)});
}

std::optional<Name> emit_pattern(Exporter& out, Value value) {
  if (const Value x = negated(value)) return out.add("Not", {out[x]});
  if (value.op() == Op::add) return emit_gemm(out, value.node());
  if (value.op() != Op::div) return emit_clip(out, value);
  const Value total = value.operand(0);
  const std::optional<double> divisor = number_beside(total, value.operand(1));
  if (!divisor || !out.is_private(total, Op::reduce_sum)) return std::nullopt;
  return emit_pool(out, total.node(), divisor);
}

Name emit_where(Exporter& out, const Node& node) {
  const DType dtype = node.types[0].dtype;
  const DType carrier = dtype == DType::u8 ? dtype : carrier_of(dtype);
  Values x = node.operands;
  if (const Value opposite = negated(x[0])) x = {opposite, x[2], x[1]};
  return out.cast(
      out.add("Where", {out[x[0]], out.as(x[1], dtype, carrier), out.as(x[2], dtype, carrier)}),
      carrier, dtype);
}

}  // namespace

Name emit_elementwise(Exporter& out, const Node& node) {
  const DType result = node.types[0].dtype;
  if (const Value x = node.operands[0]; node.op == Op::cast && is_half(x.dtype()))
    return out.cast(out[x], x.dtype(), result);  // A weight stays in 16 bits, however small.
  if (has_trait(node.op, trait::converts) || node.op == Op::copy)
    return out.as(node.operands[0], result);
  if (node.op == Op::where) return emit_where(out, node);
  if (std::optional<Name> whole = emit_pattern(out, node)) return std::move(*whole);

  const DType dtype = operand_dtype(node, 0);
  const bool is_logic = dtype == DType::boolean && on_flags.contains(node.op);
  const auto& on_others = on_numbers.contains(node.op) ? on_numbers : unary_functions;
  if (!is_logic && !on_others.contains(node.op)) fail("ONNX has no such op");
  const std::string_view op = (is_logic ? on_flags : on_others).at(node.op);
  if (op.starts_with("Bitwise")) out.need_opset(18, op);
  if (!is_float(dtype) && (op == "Floor" || op == "Ceil" || op == "Round"))
    return out[node.operands[0]];
  DType carrier = is_logic ? dtype : carrier_of(dtype);
  // ONNX Runtime computes f16 in f32, and would skip the rounding of an operand to f16.
  const auto is_rounded = [&](Value x) { return x.dtype() != dtype && constant_of(x) == nullptr; };
  if (dtype == DType::f16 && std::ranges::any_of(node.operands, is_rounded)) carrier = DType::f32;
  if (node.op == Op::is_nan && !is_float(dtype)) carrier = DType::f32;
  Names x;
  for (const Value operand : node.operands) x.push_back(out.as(operand, dtype, carrier));
  const Name y = out.add(op, x, node.op == Op::fmod ? integer("fmod", 1) : "");
  if (info(node.op).type_rule != TypeRule::predicate) return out.cast(y, carrier, result);
  return node.op == Op::ne && !is_logic ? out.add("Not", {y}) : y;
}

}  // namespace supple::onnx
