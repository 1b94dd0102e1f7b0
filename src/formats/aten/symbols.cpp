#include "formats/aten/symbols.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ops/indexing.h"
#include "ops/math.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::aten {
namespace {

using sym::Relation;

constexpr int64_t max_denominator = 1 << 16;

/// A comparison as `op(a, b)`, or as `op(b, a)` if it is swapped.
struct Comparison {
  Op op;
  bool is_swapped = false;
};

std::optional<Comparison> comparison_of(const Formula& formula) {
  static const std::map<std::string_view, Comparison> names = {
      {"Equality", {Op::eq}},          {"Unequality", {Op::ne}},
      {"StrictLessThan", {Op::lt}},    {"LessThan", {Op::le}},
      {"GreaterThan", {Op::le, true}}, {"StrictGreaterThan", {Op::lt, true}}};
  const auto found = names.find(formula.name);
  if (found == names.end() || formula.operands.size() != 2) return std::nullopt;
  return found->second;
}

bool is_any(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool is_same(const Formula& a, const Formula& b) {
  return a.kind == Formula::Kind::symbol ? b.kind == Formula::Kind::symbol && a.name == b.name
                                         : a == b;
}

Expr is_positive(Expr x) { return sym::select(x, 1, 0); }

Value as_number(Value x, DType dtype) {
  return x.dtype() == dtype ? x : ops::apply(Op::scalar, {ops::cast(x, dtype)});
}

}  // namespace

bool Symbols::knows(const Formula& formula) const {
  if (std::ranges::any_of(sizes_, [&](const auto& entry) { return is_same(entry.first, formula); }))
    return true;
  if (formula.kind == Formula::Kind::symbol)
    return std::ranges::count(scalars_, formula.name, &std::pair<std::string, Value>::first) > 0;
  return std::ranges::all_of(formula.operands, [&](const Formula& part) { return knows(part); });
}

void Symbols::bind(const Formula& formula, Expr value) {
  std::vector<const Formula*> unknown;
  Expr known = formula.name == "Mul" ? 1 : 0;
  for (const Formula& part : formula.operands) {
    const std::optional<Expr> size = knows(part) ? exact(part) : std::nullopt;
    if (size) known = formula.name == "Mul" ? known * *size : known + *size;
    if (!size) unknown.push_back(&part);
  }
  if (unknown.size() == 1 && formula.name == "Add") return bind(*unknown[0], value - known);
  if (unknown.size() == 1 && formula.name == "Mul" && sym::provably_less(0, known)) {
    graph_.require({Relation::equal, sym::mod(value, known), 0},
                   [&] { return strformat("the size must be a multiple of {}", known); });
    return bind(*unknown[0], sym::floor_div(value, known));
  }
  sizes_.emplace_back(formula, value);
}

void Symbols::bind(const Formula& formula, Value scalar) {
  // A truth value that depends on data is written `u0 == 1`.
  if (formula.name == "Equality" && !formula.operands.empty())
    return bind(formula.operands[0], as_number(scalar, DType::i64));
  if (formula.kind != Formula::Kind::symbol) fail("cannot solve {} for its symbol", formula);
  scalars_.emplace_back(formula.name, scalar);
}

std::optional<Symbols::Ratio> Symbols::ratio(const Formula& formula) {
  if (const std::optional<Expr> whole = exact(formula)) return Ratio{*whole};
  if (formula.kind == Formula::Kind::number) {
    const double real = as_real(formula.number.value_or(0));
    for (int64_t scale = 1; scale <= max_denominator && std::abs(real) < 1e9; scale *= 2) {
      const double scaled = real * static_cast<double>(scale);
      if (scaled == std::trunc(scaled)) return Ratio{static_cast<int64_t>(scaled), scale};
    }
  }
  std::optional<Ratio> result;
  const bool divides = is_any(formula.name, {"IntTrueDiv", "FloatTrueDiv", "Rational"});
  if (!divides && !is_any(formula.name, {"ToFloat", "Add", "Mul"})) return std::nullopt;
  for (const Formula& operand : formula.operands) {
    std::optional<Ratio> next = ratio(operand);
    // A quotient that was rounded is exact enough to compare or to round, but not to compute with.
    if (!next || (next->denominator & (next->denominator - 1)) != 0) return std::nullopt;
    if (result && divides) {
      const sym::Range divisor = next->numerator.range();
      if (divisor.low != divisor.high || divisor.low < 1) return std::nullopt;
      next = {next->denominator, divisor.low};
    }
    if (!result) {
      result = next;
      continue;
    }
    result->numerator = formula.name == "Add" ? result->numerator * next->denominator +
                                                    next->numerator * result->denominator
                                              : result->numerator * next->numerator;
    result->denominator = checked_mul(result->denominator, next->denominator);
  }
  return result;
}

std::optional<Expr> Symbols::rounded(const Formula& formula) {
  const std::optional<Ratio> real = ratio(formula.operands[0]);
  if (!real) return std::nullopt;
  const Expr down = sym::floor_div(real->numerator, real->denominator);
  const Expr up = sym::ceil_div(real->numerator, real->denominator);
  if (formula.name == "TruncToInt") return sym::select(-real->numerator, up, down);
  return is_any(formula.name, {"FloorToInt", "floor"}) ? down : up;
}

/// It has the sign of `b - a`, where the comparison is `op(a, b)`.
std::optional<Expr> Symbols::difference(const Formula& comparison) {
  const std::optional<Ratio> a = ratio(comparison.operands[0]);
  const std::optional<Ratio> b = ratio(comparison.operands[1]);
  if (!a || !b) return std::nullopt;
  const Expr gap = b->numerator * a->denominator - a->numerator * b->denominator;
  return comparison_of(comparison).value_or(Comparison{}).is_swapped ? -gap : gap;
}

std::optional<Expr> Symbols::on_integers(const std::string& function, const Shape& x) {
  const auto fold = [&](Expr (*combine)(Expr, Expr)) {
    return std::accumulate(x.begin() + 1, x.end(), x[0], combine);
  };
  if (function == "Add") return fold(sym::operator+);
  if (function == "Mul") return fold(sym::operator*);
  if (function == "Max" || function == "Or") return fold(sym::max);
  if (function == "Min" || function == "And") return fold(sym::min);
  if (function == "Not") return 1 - x[0];
  if (function == "Abs") return sym::max(x[0], -x[0]);
  if (function == "Identity") return x[0];
  if (function == "Where" && x.size() == 3) return sym::select(x[0], x[1], x[2]);
  if (x.size() != 2) return std::nullopt;
  if (is_any(function, {"Pow", "PowByNatural"})) {
    if (!x[1].is_constant() || x[1].constant() < 0 || x[1].constant() > 64) return std::nullopt;
    return element_count(Shape(x[1].constant(), x[0]));
  }
  if (!is_any(function, {"FloorDiv", "CleanDiv", "Mod", "PythonMod"})) return std::nullopt;
  const int64_t sign = sym::provably_less(x[1], 0) ? -1 : 1;
  if (!sym::provably_at_most(0, x[1] * sign))
    graph_.require({Relation::at_most, 1, x[1]}, [] { return "a divisor must be positive"; });
  return function.ends_with("Div") ? sym::floor_div(x[0] * sign, x[1] * sign)
                                   : sym::mod(x[0] * sign, x[1] * sign) * sign;
}

std::optional<Expr> Symbols::exact(const Formula& formula) {
  for (const auto& [known, value] : sizes_) {
    if (is_same(known, formula)) return sym::simplify(value);
  }
  if (formula.kind == Formula::Kind::symbol) {
    if (!knows(formula)) fail("no input gives the size {} its value", formula);
    return std::nullopt;
  }
  if (formula.kind != Formula::Kind::call) {
    const auto* integer = formula.number ? std::get_if<int64_t>(&*formula.number) : nullptr;
    return integer != nullptr ? std::optional<Expr>(*integer) : std::nullopt;
  }
  if (is_any(formula.name, {"TruncToInt", "FloorToInt", "CeilToInt", "floor", "ceiling"}))
    return rounded(formula);
  if (const std::optional<Comparison> comparison = comparison_of(formula)) {
    const std::optional<Expr> gap = difference(formula);
    if (!gap) return std::nullopt;
    if (comparison->op == Op::lt || comparison->op == Op::le)
      return is_positive(*gap + (comparison->op == Op::le ? 1 : 0));
    const Expr differ = is_positive(*gap) + is_positive(-*gap);
    return comparison->op == Op::ne ? differ : 1 - differ;
  }
  if (formula.name == "Piecewise") {
    Expr result = 0;
    for (const Formula& pair : formula.operands | std::views::reverse) {
      const std::optional<Expr> value = exact(pair.operands.at(0));
      const std::optional<Expr> condition = exact(pair.operands.at(1));
      if (!value || !condition) return std::nullopt;
      result = sym::select(*condition, *value, result);
    }
    return result;
  }
  Shape operands;
  for (const Formula& operand : formula.operands) {
    const std::optional<Expr> size = exact(operand);
    if (!size) return std::nullopt;
    operands.push_back(*size);
  }
  return on_integers(formula.name, operands);
}

Expr Symbols::size(const Formula& formula) {
  if (const std::optional<Expr> known = exact(formula)) return *known;
  const Value number = scalar(formula);
  if (is_float(number.dtype())) fail("{} is not an integer", formula);
  // Sizes are never negative, so a signed number is the difference of two.
  const Value whole = as_number(number, DType::i64);
  const Expr above = ops::read_size(ops::max(whole, 0));
  const Expr value = above - ops::read_size(ops::max(-whole, 0));
  sizes_.emplace_back(formula, value);
  return value;
}

Value Symbols::scalar(const Formula& formula) {
  if (formula.kind == Formula::Kind::number)
    return ops::literal(graph_, formula.number.value_or(0));
  for (const auto& [name, value] : scalars_) {
    if (formula.kind == Formula::Kind::symbol && name == formula.name) return value;
  }
  const bool is_truth = formula.kind == Formula::Kind::flag || comparison_of(formula) ||
                        is_any(formula.name, {"And", "Or", "Not"});
  const std::optional<Expr> known = exact(formula);
  if (!known) return on_scalars(formula);
  const Value number = ops::size(graph_, *known);
  return is_truth ? ops::ne(number, 0) : number;
}

Value Symbols::on_scalars(const Formula& formula) {
  static const std::map<std::string_view, Op> folds = {
      {"Add", Op::add},        {"Mul", Op::mul},          {"Max", Op::max},
      {"Min", Op::min},        {"And", Op::bit_and},      {"Or", Op::bit_or},
      {"IntTrueDiv", Op::div}, {"FloatTrueDiv", Op::div}, {"Rational", Op::div},
      {"FloatPow", Op::pow},   {"PowByNatural", Op::pow}, {"Pow", Op::pow}};
  static const std::map<std::string_view, Op> roundings = {
      {"TruncToInt", Op::trunc}, {"FloorToInt", Op::floor}, {"floor", Op::floor},
      {"CeilToInt", Op::ceil},   {"ceiling", Op::ceil},     {"RoundToInt", Op::round}};
  const std::string& name = formula.name;
  if (name == "Piecewise") {
    Value result = scalar(formula.operands.back().operands.at(0));
    for (const Formula& pair : formula.operands | std::views::reverse | std::views::drop(1))
      result = ops::where(scalar(pair.operands.at(1)), scalar(pair.operands.at(0)), result);
    return result;
  }
  Values x;
  for (const Formula& operand : formula.operands) x.push_back(scalar(operand));
  if (name == "Pow" && formula.operands.back().number < Number(int64_t{0}))
    x[0] = as_number(x[0], DType::f64);
  if (const auto fold = folds.find(name); fold != folds.end()) {
    return std::accumulate(x.begin() + 1, x.end(), x[0],
                           [&](Value a, Value b) { return ops::binary(fold->second, a, b); });
  }
  if (const auto rounding = roundings.find(name); rounding != roundings.end())
    return as_number(ops::apply(rounding->second, {x[0]}), DType::i64);
  if (const std::optional<Comparison> comparison = comparison_of(formula))
    return ops::binary(comparison->op, x[comparison->is_swapped], x[!comparison->is_swapped]);
  if (name == "ToFloat") return as_number(x[0], DType::f64);
  if (name == "TruncToFloat") return ops::trunc(x[0]);
  if (name == "Abs") return ops::abs(x[0]);
  if (name == "Not") return ops::eq(x[0], 0);
  if (is_any(name, {"FloorDiv", "CleanDiv"}))
    return ops::apply(Op::scalar, {ops::floor_divide(x[0], x.back())});
  if (is_any(name, {"Mod", "PythonMod"})) return ops::remainder(x[0], x.back());
  constexpr std::string_view unary = "OpaqueUnaryFn_";
  const std::optional<Op> op =
      name.starts_with(unary) ? parse_op(name.substr(unary.size())) : std::nullopt;
  if (!op) fail("the function in {} is not supported", formula);
  return ops::apply(*op, {x[0]});
}

bool Symbols::fix_at_hints(const Formula& formula, const std::string& reason) {
  if (formula.kind != Formula::Kind::symbol) {
    return std::ranges::all_of(formula.operands,
                               [&](const Formula& part) { return fix_at_hints(part, reason); });
  }
  const std::optional<Expr> size = exact(formula);
  const auto* hint = formula.number ? std::get_if<int64_t>(&*formula.number) : nullptr;
  if (!size || hint == nullptr) return false;
  graph_.require({Relation::equal, *size, *hint}, [&] { return std::string(reason); });
  return true;
}

void Symbols::require(const Formula& condition, const std::string& reason) {
  const auto need = [&](Expr lhs, Relation relation, Expr rhs) {
    graph_.require({relation, lhs, rhs}, [&] { return std::string(reason); });
  };
  if (condition.name == "And") {
    for (const Formula& part : condition.operands) require(part, reason);
    return;
  }
  const std::optional<Comparison> comparison = comparison_of(condition);
  const std::optional<Expr> gap = comparison ? difference(condition) : std::nullopt;
  if (comparison && gap) {
    // The first side is named where it can be, so that a failed check reads as it was written.
    const Expr lhs = exact(condition.operands[comparison->is_swapped]).value_or(0);
    const Expr rhs = lhs + *gap;
    if (comparison->op == Op::eq) return need(lhs, Relation::equal, rhs);
    if (comparison->op == Op::le) return need(lhs, Relation::at_most, rhs);
    if (comparison->op == Op::lt || sym::provably_at_most(lhs, rhs))
      return need(lhs + 1, Relation::at_most, rhs);
    if (sym::provably_at_most(rhs, lhs)) return need(rhs + 1, Relation::at_most, lhs);
    return need(1, Relation::at_most, sym::max(*gap, -*gap));
  }
  if (const std::optional<Expr> truth = exact(condition)) return need(1, Relation::at_most, *truth);
  if (!fix_at_hints(condition, reason))
    need(1, Relation::at_most, ops::read_size(scalar(condition)));
}

}  // namespace supple::aten
