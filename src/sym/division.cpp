// Floor division and remainder, simplified together so that `a == b*(a//b) + a%b` stays visible.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "sym/polynomial.h"
#include "sym/prove.h"

namespace supple::sym {
namespace {

bool is_remainder(Expr value, Expr divisor) {
  return provably_at_most(0, value) && provably_less(value, divisor);
}

/// Takes whole multiples of `b` out of `a`, its constant term included.
Division take_multiples(Expr a, Expr b) {
  if (is_remainder(a, b)) return {0, a};
  Division division = divide_terms(a, b);
  const Terms rest = terms_of(division.remainder);
  if (b.is_constant() && !rest.empty() && rest.back().factors.empty()) {
    const Expr whole = divide_down(rest.back().coefficient, b.constant());
    division = {division.quotient + whole, division.remainder - whole * b};
  }
  return division;
}

/// `a == unit*high + low` with `0 <= low < unit`, and `b == unit*divisor`.
struct Digits {
  Expr unit;
  Expr high;
  Expr low;
  Expr divisor;
};

/// Finds a factor of `b` that the high part of `a` shares, as in `(32*h + d) // 384` with d < 32.
std::optional<Digits> split_digits(Expr a, Expr b) {
  const Terms divisor = terms_of(b);
  if (divisor.size() != 1 || divisor[0].coefficient <= 0) return std::nullopt;
  for (const Term& term : terms_of(a)) {
    Term common{std::gcd(term.coefficient % divisor[0].coefficient, divisor[0].coefficient)};
    std::ranges::set_intersection(term.factors, divisor[0].factors,
                                  std::back_inserter(common.factors), std::less<>());
    const Expr unit = sum_of({common});
    if (unit == 1 || unit.range().low < 0) continue;
    const auto [high, low] = take_multiples(a, unit);
    if (low == 0 || is_remainder(low, unit)) {
      return Digits{unit, high, low, divide_terms(b, unit).quotient};
    }
  }
  return std::nullopt;
}

/// `(x//c + k) // b` is `(x + k*c) // (c*b)`.
std::optional<Expr> merge_divisions(Expr a, Expr b) {
  const Terms terms = terms_of(a);
  const Term& first = terms[0];
  if (first.coefficient != 1 || first.factors.size() != 1) return std::nullopt;
  const Expr inner = first.factors[0];
  if (inner.kind() != Kind::floor_div || !(a - inner).is_constant()) return std::nullopt;
  const std::vector<Expr>& operands = inner.node().operands;
  return floor_div(operands[0] + (a - inner) * operands[1], operands[1] * b);
}

/// A divisor of zero belongs to an empty tensor, where any answer will do.
bool is_trivial_divisor(Expr b) {
  if (b.range().high < 0) fail("a size is divided by {}, which is negative", b);
  return b == 0 || b == 1;
}

}  // namespace

Expr floor_div(Expr a, Expr b) {
  if (is_trivial_divisor(b)) return a * b;
  if (a.is_constant() && b.is_constant()) return divide_down(a.constant(), b.constant());
  const auto [whole, rest] = take_multiples(a, b);
  if (rest == 0 || is_remainder(rest, b)) return whole;
  if (const auto digits = split_digits(rest, b)) {
    return whole + floor_div(digits->high, digits->divisor);
  }
  if (const auto merged = merge_divisions(rest, b)) return whole + *merged;
  return whole + make_atom(Kind::floor_div, {rest, b});
}

Expr ceil_div(Expr a, Expr b) { return floor_div(a + b - 1, b); }

Expr mod(Expr a, Expr b) {
  if (is_trivial_divisor(b)) return 0;
  if (a.is_constant() && b.is_constant()) return modulo(a.constant(), b.constant());
  const Expr rest = take_multiples(a, b).remainder;
  if (rest == 0 || is_remainder(rest, b)) return rest;
  if (const auto digits = split_digits(rest, b)) {
    return digits->unit * mod(digits->high, digits->divisor) + digits->low;
  }
  if (rest.kind() == Kind::mod && exact_quotient(rest.node().operands[1], b)) {
    return mod(rest.node().operands[0], b);
  }
  return make_atom(Kind::mod, {rest, b});
}

}  // namespace supple::sym
