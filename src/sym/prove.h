// What can be proved of expressions from their ranges and their context's facts.
// "False" always means "not proved", never "disproved".
#pragma once

#include "sym/expr.h"

namespace supple::sym {

bool provably_at_most(Expr a, Expr b);
bool provably_less(Expr a, Expr b);
bool provably_equal(Expr a, Expr b);
bool provably_differ(Expr a, Expr b);
/// Whether `multiple % divisor` is zero.
bool provably_divides(Expr divisor, Expr multiple);

}  // namespace supple::sym
