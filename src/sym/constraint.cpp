#include "sym/constraint.h"

#include <set>

#include "sym/context.h"
#include "sym/prove.h"

namespace supple::sym {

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

void fail_check(const Check& check, FunctionRef<int64_t(Expr)> value_of) {
  const auto [relation, lhs, rhs] = check.constraint;
  std::set<Expr> symbols;
  for (const Expr side : {lhs, rhs}) {
    for (const Expr symbol : symbols_in(side)) symbols.insert(symbol);
  }
  const std::string need = relation == Relation::expands ? strformat("{} to be 1 or {}", lhs, rhs)
                                                         : to_string(check.constraint);
  fail("{}: it needs {}, but {}", check.reason, need, join(symbols, " and ", [&](Expr symbol) {
         return strformat("{} is {}", symbol, value_of(symbol));
       }));
}

}  // namespace supple::sym
