// Relations between sizes that an op needs: proved while compiling, or else checked at each call.
#pragma once

#include <string>

#include "sym/expr.h"

namespace supple::sym {

enum class Relation : std::uint8_t {
  equal,
  at_most,
  expands,  ///< The left side equals the right, or is 1.
};

/// "==", "<=" or "expands".
std::string_view to_string(Relation relation);

constexpr bool holds(Relation relation, int64_t lhs, int64_t rhs) {
  if (relation == Relation::at_most) return lhs <= rhs;
  return lhs == rhs || (relation == Relation::expands && lhs == 1);
}

struct Constraint {
  Relation relation = Relation::equal;
  Expr lhs;
  Expr rhs;
  bool operator==(const Constraint&) const = default;
};

std::string to_string(const Constraint& constraint);

/// The simplest equivalent constraint, given what the context knows.
Constraint simplify(Constraint constraint);
bool provably_holds(const Constraint& constraint);
bool provably_fails(const Constraint& constraint);
/// Tells the context what follows from the constraint.
void assume(const Constraint& constraint);

/// A constraint that each call must meet.
struct Check {
  Constraint constraint;
  std::string reason;  ///< The place and the op, and what goes wrong without it.
};

/// The symbols on either side, in order.
std::vector<Expr> symbols_in(const Constraint& constraint);

/// Throws the error for a failed check, from the text of its sides and its symbols' values.
[[noreturn]] void fail_check(std::string_view reason, Relation relation, std::string_view lhs,
                             std::string_view rhs,
                             const std::vector<std::pair<std::string, int64_t>>& symbols);
/// The same. `value_of` gives the call's value for each symbol.
[[noreturn]] void fail_check(const Check& check, FunctionRef<int64_t(Expr)> value_of);

}  // namespace supple::sym
