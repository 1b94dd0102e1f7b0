#include "codegen/cuda/spelling.h"

#include <algorithm>
#include <bit>

namespace supple::cuda {

std::string literal(Number number, DType dtype) {
  if (dtype == DType::f32)
    return strformat("__uint_as_float({:#x})",
                     std::bit_cast<std::uint32_t>(static_cast<float>(as_real(number))));
  if (dtype == DType::f64)
    return strformat("__longlong_as_double({})",
                     literal(std::bit_cast<int64_t>(as_real(number)), DType::i64));
  const int64_t value = std::get<int64_t>(number);
  // The lowest i64 is the negation of no literal.
  return value == sym::Range::lowest ? "i64(1ULL << 63)" : strformat("{}({})", dtype, value);
}

SizeSpeller::SizeSpeller(const Kernel& kernel) {
  for (size_t i = 0; i < kernel.sizes.size(); ++i) names_[kernel.sizes[i]] = strformat("n{}", i);
}

std::string SizeSpeller::spell(Expr expr, std::string_view type) const {
  using sym::Kind;
  if (expr == sym::Range::lowest) return literal(expr.constant(), DType::i64);
  if (expr.is_constant()) return strformat("{}({})", type, expr.constant());
  if (const auto known = names_.find(expr); known != names_.end())
    return strformat("{}({})", type, known->second);
  const Kind kind = expr.kind();
  SUPPLE_ASSERT(kind != Kind::symbol && kind != Kind::index);
  if (kind == Kind::sum) return spell_sum(expr, type);

  const std::vector<Expr>& operands = expr.node().operands;
  std::vector<std::string> parts;
  for (const Expr operand : operands) parts.push_back(spell(operand, type));
  const auto fold = [&](std::string_view function) {
    std::string text = parts[0];
    for (const std::string& part : std::span(parts).subspan(1))
      text = strformat("size::{}({}, {})", function, text, part);
    return text;
  };
  switch (kind) {
    case Kind::select: return strformat("size::select({})", join(parts));
    case Kind::min: return fold("min");
    case Kind::max: return fold("max");
    case Kind::broadcast: return fold("broadcast");
    default: break;
  }
  // A piece that a guard rules out may be empty.
  if (operands[1].range().low < 1) parts[1] = strformat("size::max({}, {}(1))", parts[1], type);
  if (operands[0].range().low >= 0) return fold(kind == Kind::mod ? "remainder" : "quotient");
  return fold(kind == Kind::mod ? "mod" : "floor_div");
}

std::string SizeSpeller::spell_sum(Expr sum, std::string_view type) const {
  std::vector<std::string> terms;
  for (auto [scale, factors] : gather_terms(sum)) {
    if (scale != 1 || factors.empty()) factors.push_back(scale);
    terms.push_back(join(factors, " * ", [&](Expr factor) { return spell(factor, type); }));
  }
  // The order of terms follows the numbers of the variables, which must not decide the text.
  std::ranges::sort(terms);
  return "(" + join(terms, " + ") + ")";
}

}  // namespace supple::cuda
