#include "sym/polynomial.h"

#include <algorithm>
#include <iterator>

#include "sym/context.h"

namespace supple::sym {
namespace {

/// Multiplying sums out is exponential, so a limit turns a hostile model into an error.
constexpr size_t max_terms = 4096;

bool precedes(const Term& a, const Term& b) {
  return a.factors != b.factors ? comes_before(a.factors, b.factors)
                                : a.coefficient < b.coefficient;
}

Terms collected(Terms terms) {
  // They are most often the terms of one or two sums, each in order.
  const auto second = std::ranges::is_sorted_until(terms, precedes);
  if (!std::is_sorted(second, terms.end(), precedes)) std::sort(second, terms.end(), precedes);
  std::ranges::inplace_merge(terms, second, precedes);
  Terms result;
  result.reserve(terms.size());
  for (Term& term : terms) {
    if (!result.empty() && result.back().factors == term.factors) {
      result.back().coefficient = checked_add(result.back().coefficient, term.coefficient);
    } else {
      result.push_back(std::move(term));
    }
  }
  std::erase_if(result, [](const Term& term) { return term.coefficient == 0; });
  return result;
}

void append_product(Terms& sum, const Terms& left, const Terms& right, int64_t sign = 1) {
  if (left.size() * right.size() > std::max({max_terms, left.size(), right.size()}))
    fail("a size has more than {} terms", max_terms);
  for (const Term& a : left) {
    for (const Term& b : right) {
      Term product{checked_mul(checked_mul(a.coefficient, b.coefficient), sign)};
      if (a.factors.size() + b.factors.size() > max_terms) {
        fail("a size has more than {} factors", max_terms);
      }
      std::ranges::merge(a.factors, b.factors, std::back_inserter(product.factors), std::less<>());
      sum.push_back(std::move(product));
    }
  }
}

/// The atom for `a//b` beside the atom `a%b`. `floor_div` would prove things, and so come back
/// here.
Expr plain_quotient(Expr a, Expr b) {
  if (a.kind() != Kind::floor_div) return make_atom(Kind::floor_div, {a, b});
  return make_atom(Kind::floor_div, {a.node().operands[0], a.node().operands[1] * b});
}

/// Rewrites one `c*b*(a//b) + c*(a%b)` as `c*a`, which undoes splitting an index in two.
bool rejoin_division(Terms& terms) {
  for (size_t position = 0; position < terms.size(); ++position) {
    for (const Expr factor : terms[position].factors) {
      if (factor.kind() != Kind::mod || terms.size() < 2) continue;
      const Expr a = factor.node().operands[0];
      const Expr b = factor.node().operands[1];
      const Expr scale = cofactor(terms[position], factor);
      const Terms partner = terms_of(scale * b * plain_quotient(a, b));
      const auto is_present = [&](const Term& term) {
        return term.factors.empty() || std::ranges::count(terms, term) > 0;
      };
      if (partner.empty() || partner[0].factors.empty()) continue;
      if (!std::ranges::all_of(partner, is_present)) continue;
      terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(position));
      append_product(terms, partner, {Term{}}, -1);
      append_product(terms, terms_of(scale), terms_of(a));
      terms = collected(std::move(terms));
      return true;
    }
  }
  return false;
}

std::optional<Term> divide_term(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, std::less<>())) return std::nullopt;
  Term quotient{b.coefficient == -1 ? checked_mul(a.coefficient, -1)
                                    : a.coefficient / b.coefficient};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors),
                              std::less<>());
  return quotient;
}

}  // namespace

int64_t Expr::constant() const {
  SUPPLE_ASSERT(is_constant());
  return constant_;
}

bool operator<(Expr a, Expr b) {
  if (a == b) return false;
  if (a.kind() != b.kind()) return a.kind() < b.kind();
  if (a.is_constant()) return a.constant() < b.constant();
  const Node& left = a.node();
  const Node& right = b.node();
  if (left.number != right.number) return left.number < right.number;
  if (a.kind() == Kind::sum) {
    return std::ranges::lexicographical_compare(left.terms, right.terms, precedes);
  }
  return std::ranges::lexicographical_compare(left.operands, right.operands, std::less<>());
}

/// Graded lexicographic order, which multiplication preserves. Long division depends on that.
bool comes_before(std::span<const Expr> a, std::span<const Expr> b) {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::ranges::lexicographical_compare(a, b, std::less<>());
}

bool is_long(Expr expr) {
  constexpr size_t max_parts = 32;
  return !expr.is_constant() && expr.node().terms.size() + expr.node().operands.size() > max_parts;
}

Terms terms_of(Expr expr) {
  if (expr == 0) return {};
  if (expr.is_constant()) return {Term{expr.constant()}};
  return expr.kind() == Kind::sum ? expr.node().terms : Terms{Term{1, {expr}}};
}

Expr sum_of(Terms terms) {
  terms = collected(std::move(terms));
  while (rejoin_division(terms)) {
  }
  if (terms.empty()) return 0;
  const Term& first = terms[0];
  if (first.factors.empty()) return first.coefficient;
  if (terms.size() == 1 && first.coefficient == 1 && first.factors.size() == 1) {
    return first.factors[0];
  }
  Context& context = *first.factors[0].node().context;
  return context.intern({.kind = Kind::sum, .terms = std::move(terms)});
}

Expr cofactor(Term term, Expr atom) {
  term.factors.erase(std::ranges::find(term.factors, atom));
  return sum_of({std::move(term)});
}

Expr make_atom(Kind kind, std::vector<Expr> operands) {
  const auto variable = std::ranges::find_if_not(operands, &Expr::is_constant);
  SUPPLE_ASSERT(variable != operands.end());
  Context& context = *variable->node().context;
  return context.intern({.kind = kind, .operands = std::move(operands)});
}

Expr operator+(Expr a, Expr b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.constant(), b.constant());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Terms terms = terms_of(a);
  std::ranges::move(terms_of(b), std::back_inserter(terms));
  return sum_of(std::move(terms));
}

Expr total(std::span<const Expr> parts) {
  Terms terms;
  for (const Expr part : parts) std::ranges::move(terms_of(part), std::back_inserter(terms));
  return sum_of(std::move(terms));
}

Expr operator-(Expr a) { return a * -1; }
Expr operator-(Expr a, Expr b) { return a == b ? 0 : a + -b; }

Expr operator*(Expr a, Expr b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant(), b.constant());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Terms terms;
  append_product(terms, terms_of(a), terms_of(b));
  return sum_of(std::move(terms));
}

Division divide_terms(Expr a, Expr b) {
  const Terms divisor = terms_of(b);
  Terms rest = terms_of(a);
  Terms quotient;
  Terms remainder;
  for (auto first = rest.begin(); first != rest.end();) {
    const std::optional<Term> step = divide_term(*first, divisor[0]);
    if (step) quotient.push_back(*step);
    if (!step) remainder.push_back(std::move(*first));
    if (!step || divisor.size() == 1) {
      ++first;
      continue;
    }
    rest.erase(rest.begin(), first);
    append_product(rest, {*step}, divisor, -1);
    rest = collected(std::move(rest));
    first = rest.begin();
  }
  return {sum_of(std::move(quotient)), sum_of(std::move(remainder))};
}

std::optional<Expr> exact_quotient(Expr a, Expr b) {
  if (b == 0) return std::nullopt;
  const Division division = divide_terms(a, b);
  return division.remainder == 0 ? std::optional(division.quotient) : std::nullopt;
}

std::optional<Expr> coefficient(Expr expr, Expr atom) {
  const Division division = divide_terms(expr, atom);
  if (contains(division.quotient, atom) || contains(division.remainder, atom)) return std::nullopt;
  return division.quotient;
}

}  // namespace supple::sym
