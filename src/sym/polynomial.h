// Expressions as lists of terms. For use inside `sym` only.
#pragma once

#include <vector>

#include "sym/expr.h"

namespace supple::sym {

using Terms = std::vector<Term>;

/// The order of terms in a sum, by their factors.
bool comes_before(std::span<const Expr> a, std::span<const Expr> b);

Terms terms_of(Expr expr);
/// The canonical sum of `terms`, which may be in any order and may repeat.
Expr sum_of(Terms terms);
/// `term` with one occurrence of `atom` taken out.
Expr cofactor(Term term, Expr atom);

struct Division {
  Expr quotient;
  Expr remainder;
};

/// Long division: `a == quotient*b + remainder`, with `b` not zero. The remainder keeps the terms
/// that do not divide, so it need not be small.
Division divide_terms(Expr a, Expr b);

/// The interned atom, with no simplification. Some operand is not a constant.
Expr make_atom(Kind kind, std::vector<Expr> operands);

}  // namespace supple::sym
