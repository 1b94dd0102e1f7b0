#include "sym/constraint.h"

#include <set>

#include "base/index_error.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::sym {

namespace {

constexpr std::string_view choice_start = "select(";

/// `text` with a question mark for each `select(...)`, which tells a user nothing.
std::string without_choices(std::string text) {
  for (size_t start = 0; (start = text.find(choice_start, start)) != std::string::npos;) {
    size_t end = start + choice_start.size();
    for (int depth = 1; depth > 0 && end < text.size(); ++end)
      depth += static_cast<int>(text[end] == '(') - static_cast<int>(text[end] == ')');
    text.replace(start, end - start, "?");
  }
  return text;
}

}  // namespace

std::string_view to_string(Relation relation) {
  if (relation == Relation::expands) return "expands";
  return relation == Relation::equal ? "==" : "<=";
}

std::string to_string(const Constraint& constraint) {
  return strformat("{} {} {}", constraint.lhs, constraint.relation, constraint.rhs);
}

Constraint simplify(Constraint constraint) {
  constraint.lhs = simplify(constraint.lhs);
  constraint.rhs = simplify(constraint.rhs);
  const bool must_be_equal = constraint.rhs == 1 || !constraint.lhs.range().contains(1);
  if (constraint.relation == Relation::expands && must_be_equal) {
    constraint.relation = Relation::equal;
  }
  return constraint;
}

bool provably_holds(const Constraint& constraint) {
  const auto [relation, lhs, rhs] = constraint;
  if (relation == Relation::at_most) return provably_at_most(lhs, rhs);
  return (relation == Relation::expands && lhs == 1) || provably_equal(lhs, rhs);
}

bool provably_fails(const Constraint& constraint) {
  const auto [relation, lhs, rhs] = constraint;
  if (relation == Relation::at_most) return provably_less(rhs, lhs);
  return provably_differ(lhs, rhs) && (relation == Relation::equal || provably_differ(lhs, 1));
}

void assume(const Constraint& constraint) {
  const auto [relation, lhs, rhs] = constraint;
  if (lhs.is_constant() && rhs.is_constant()) return;
  Context& context = *(lhs.is_constant() ? rhs : lhs).node().context;
  if (relation == Relation::equal) context.assume_equal(lhs, rhs);
  if (relation == Relation::at_most) context.assume_at_most(lhs, rhs);
}

std::vector<Expr> symbols_in(const Constraint& constraint) {
  std::set<Expr> symbols;
  for (const Expr side : {constraint.lhs, constraint.rhs}) {
    for (const Expr symbol : symbols_in(side)) symbols.insert(symbol);
  }
  return {symbols.begin(), symbols.end()};
}

void fail_check(std::string_view reason, Relation relation, std::string_view lhs,
                std::string_view rhs, const std::vector<std::pair<std::string, int64_t>>& symbols) {
  const std::string need = relation == Relation::expands
                               ? strformat("{} to be 1 or {}", lhs, rhs)
                               : strformat("{} {} {}", lhs, relation, rhs);
  const std::string found = join(symbols, " and ", [](const auto& symbol) {
    return strformat("{} is {}", symbol.first, symbol.second);
  });
  const std::string plain_reason = without_choices(std::string(reason));
  const std::string message = need.find(choice_start) == std::string::npos
                                  ? strformat("{}: it needs {}, but {}", plain_reason, need, found)
                                  : strformat("{}: it cannot run when {}", plain_reason, found);
  if (reason.find(index_reason) != std::string_view::npos) throw IndexError(message);
  throw Error(message);
}

void fail_check(const Check& check, FunctionRef<int64_t(Expr)> value_of) {
  std::vector<std::pair<std::string, int64_t>> symbols;
  for (const Expr symbol : symbols_in(check.constraint))
    symbols.emplace_back(to_string(symbol), value_of(symbol));
  const auto [relation, lhs, rhs] = check.constraint;
  fail_check(check.reason, relation, to_string(lhs), to_string(rhs), symbols);
}

}  // namespace supple::sym
