#include "sym/context.h"

#include <algorithm>

#include "sym/interval.h"
#include "sym/polynomial.h"
#include "sym/prove.h"

namespace supple::sym {
namespace {

size_t hash_of(const Node& node) {
  size_t hash = hash_combine(static_cast<size_t>(node.kind) + 1, node.number);
  for (const Expr operand : node.operands) hash = hash_combine(hash, operand.hash());
  for (const Term& term : node.terms) {
    hash = hash_combine(hash, term.coefficient);
    for (const Expr factor : term.factors) hash = hash_combine(hash, factor.hash());
  }
  return hash;
}

/// Sharing lets an expression double at each step, so a limit turns a hang into an error.
constexpr int64_t max_weight = 50000;

int64_t weight_of(const Node& node) {
  int64_t weight = 1;
  for (const Expr operand : node.operands)
    weight += node.kind == Kind::index || node.kind == Kind::symbol ? 0 : operand.weight();
  for (const Term& term : node.terms) {
    for (const Expr factor : term.factors) weight += factor.weight();
  }
  if (weight > max_weight) fail("a size expression has more than {} parts", max_weight);
  return weight;
}

}  // namespace

Expr Context::store(Node node) {
  node.weight = weight_of(node);
  node.hash = hash_of(node);
  node.context = this;
  node.range = derive_range(node);
  const Node& stored = nodes_.emplace_back(std::move(node));
  by_hash_.emplace(stored.hash, &stored);
  return Expr(stored);
}

Expr Context::intern(Node node) {
  const auto [first, last] = by_hash_.equal_range(hash_of(node));
  for (auto entry = first; entry != last; ++entry) {
    const Node& known = *entry->second;
    if (known.kind == node.kind && known.number == node.number && known.operands == node.operands &&
        known.terms == node.terms) {
      return Expr(known);
    }
  }
  return store(std::move(node));
}

Expr Context::symbol(const std::string& name, Range range) {
  if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
  const auto number = static_cast<int64_t>(symbols_.size());
  return symbols_[name] = store({.number = number, .name = name, .assumed = range});
}

Expr Context::new_symbol() {
  while (has_symbol(strformat("u{}", next_new_symbol_))) ++next_new_symbol_;
  return symbol(strformat("u{}", next_new_symbol_));
}

Expr Context::abbreviation(Expr size) {
  if (size.kind() == Kind::symbol) return size;
  if (const auto known = abbreviations_.find(size); known != abbreviations_.end())
    return known->second;
  std::string name = strformat("size{}", abbreviations_.size());
  while (has_symbol(name)) name += '_';
  const Expr made =
      store({.number = symbol_count(), .operands = {size}, .name = name, .assumed = size.range()});
  return abbreviations_[size] = symbols_[name] = made;
}

Expr Context::index(int64_t number, Expr extent) {
  return extent == 1 ? 0 : intern({.kind = Kind::index, .number = number, .operands = {extent}});
}

void Context::assume_equal(Expr a, Expr b) {
  const Expr zero = simplify(a - b);
  if (zero.is_constant()) return;
  assume_nonnegative(zero);
  assume_nonnegative(-zero);
  if (const std::optional<Expr> atom = solve(zero)) {
    std::erase_if(nonnegative_,
                  [&, other = -zero](Expr fact) { return fact == zero || fact == other; });
    solved_.insert({{*atom, zero}, {*atom, -zero}});
  }
  // The facts are kept in the new terms as well, so that later questions meet them.
  simplified_.clear();
  for (const Expr fact : std::vector(nonnegative_)) assume_nonnegative(simplify(fact));
}

bool Context::has_fact_below(Expr expr) const {
  const auto is_below = [&](Expr fact) { return is_at_most_by_range(fact, expr); };
  const auto has_solved_below = [&](const Term& term) {
    if (term.factors.size() != 1) return false;
    const auto [first, last] = solved_.equal_range(term.factors[0]);
    return std::any_of(first, last, [&](const auto& entry) { return is_below(entry.second); });
  };
  return std::ranges::any_of(nonnegative_, is_below) ||
         (!solved_.empty() && std::ranges::any_of(terms_of(expr), has_solved_below));
}

/// Every proof goes through the facts, so none is kept that another implies.
void Context::add_fact(Expr nonnegative) {
  if (std::ranges::any_of(nonnegative_,
                          [&](Expr fact) { return is_at_most_by_range(fact, nonnegative); }))
    return;
  std::erase_if(nonnegative_, [&](Expr fact) { return is_at_most_by_range(nonnegative, fact); });
  nonnegative_.push_back(nonnegative);
}

void Context::assume_at_most(Expr a, Expr b) { assume_nonnegative(simplify(b - a)); }

void Context::assume_nonnegative(Expr expr) {
  if (expr.is_constant() || expr.range().low >= 0) return;
  if (std::ranges::count(nonnegative_, expr) > 0) return;
  simplified_.clear();
  const Terms terms = terms_of(expr);
  const Term& first = terms[0];
  const Expr rest = expr - sum_of({first});
  if (first.factors.size() == 1 && rest.is_constant()) {
    const int64_t slope = first.coefficient;
    narrow(first.factors[0], slope > 0 ? Range{.low = divide_up((-rest).constant(), slope)}
                                       : Range{.high = divide_down(rest.constant(), -slope)});
    return;
  }
  add_fact(expr);
  // A product of sizes is positive only when each of them is.
  const bool of_sizes =
      std::ranges::all_of(first.factors, [](Expr x) { return x.range().low >= 0; });
  if (of_sizes && first.coefficient > 0 && rest.is_constant() && rest.constant() < 0) {
    for (const Expr factor : first.factors) narrow(factor, {.low = 1});
  }
  // A bound on a minimum or a maximum is a bound on each operand.
  for (const Term& term : terms) {
    if (term.factors.size() != 1) continue;
    const Expr atom = term.factors[0];
    if (atom.kind() != (term.coefficient > 0 ? Kind::min : Kind::max)) continue;
    for (const Expr operand : atom.node().operands) {
      assume_nonnegative(expr + term.coefficient * (operand - atom));
    }
  }
}

void Context::narrow(Expr atom, Range range) {
  auto node = nodes_.end();
  do --node;
  while (&*node != &atom.node());
  node->assumed = {std::max(node->assumed.low, range.low),
                   std::min(node->assumed.high, range.high)};
  for (; node != nodes_.end(); ++node) node->range = derive_range(*node);
}

/// Picks an atom that `zero == 0` determines, preferring compound atoms and then later symbols.
std::optional<Expr> Context::solve(Expr zero) {
  std::optional<std::pair<Expr, Expr>> best;
  const Terms terms = terms_of(zero);
  // Terms of one atom come in the order of their atoms.
  for (auto term = terms.rbegin(); term != terms.rend() && !best; ++term) {
    if (term->factors.size() != 1) continue;
    const Expr atom = term->factors[0];
    const auto value = exact_quotient(sum_of({*term}) - zero, term->coefficient);
    if (value && !contains(*value, atom)) best = {atom, *value};
  }
  if (!best) return std::nullopt;
  const auto [atom, value] = *best;
  const Range range = atom.range();
  replacements_[atom] = value;
  if (range.low != Range::lowest) assume_nonnegative(value - range.low);
  if (range.high != Range::highest) assume_nonnegative(range.high - value);
  return atom;
}

/// `b*(a//b)` is `a` where `b` is known to divide `a`.
Expr Context::cancel_exact_divisions(Expr expr) {
  for (const Term& term : terms_of(expr)) {
    for (const Expr factor : term.factors) {
      if (factor.kind() != Kind::floor_div) continue;
      const Expr a = factor.node().operands[0];
      const Expr b = factor.node().operands[1];
      const auto scale = exact_quotient(cofactor(term, factor), b);
      if (scale && provably_divides(b, a)) return simplify(expr - sum_of({term}) + *scale * a);
    }
  }
  return expr;
}

Expr Context::simplify(Expr expr) {
  if (expr.is_constant()) return expr;
  if (expr.range().low == expr.range().high) return expr.range().low;
  // Entered before recursing, so that equalities which form a cycle end here.
  if (const auto [known, is_new] = simplified_.try_emplace(expr, expr); !is_new) {
    return known->second;
  }
  const auto replacement = replacements_.find(expr);
  const Expr next = replacement != replacements_.end()
                        ? replacement->second
                        : map_parts(expr, [&](Expr part) { return simplify(part); });
  const Expr result = next == expr ? cancel_exact_divisions(expr) : simplify(next);
  return simplified_[expr] = result;
}

Expr simplify(Expr expr) { return expr.is_constant() ? expr : expr.node().context->simplify(expr); }

}  // namespace supple::sym
