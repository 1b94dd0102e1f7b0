// Loop variables, and what depends on them.
#pragma once

#include "ir/index_map.h"

namespace supple {

/// `expr` with an abbreviation for each long size in it, so that no kernel spells one out.
Expr shortened(Expr expr);
Shape shorten_each(Shape sizes);

/// One variable for each axis of `shape`, numbered from `first`; 0 for an axis of size 1.
Index variables_for(sym::Context& context, const Shape& shape, int64_t first = 0);

/// Whether an index has passed through so many views that a copy is better than another.
bool is_tangled(const Index& index);

/// Whether `expr` depends on a loop variable.
bool has_variables(Expr expr);

/// The product of the variables' extents.
Expr volume(std::span<const Expr> variables);

/// The row-major position of the variables among all their values.
Expr position_of(std::span<const Expr> variables);

/// `expr` with each loop variable at 0. A length that depends on the row is at most that.
Expr in_first_row(Expr expr);

}  // namespace supple
