// Interval arithmetic. For use inside `sym` only.
#pragma once

#include "sym/expr.h"

namespace supple::sym {

/// The range of `node`, from the ranges of its parts and what is assumed of it.
Range derive_range(const Node& node);

/// Whether the range of `b - a` shows that `a <= b`. It builds no expression, so it is cheap.
bool is_at_most_by_range(Expr a, Expr b);

}  // namespace supple::sym
