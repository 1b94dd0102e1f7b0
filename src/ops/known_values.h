// Reading values while compiling: constants, and the small integer tensors that hold shapes.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace supple::ops {

/// The node's one result, if it is a primitive on constants and computing it now is worth it:
/// the result is small, or no larger than the operands.
/// Its operands may be `depth` such nodes away from constants.
std::optional<Tensor> fold(const Node& node, int depth = 0);

/// The elements of a small integer or bool tensor as size expressions, in row-major order, if they
/// follow from sizes and constants alone. It may record checks that keep the answer exact.
std::optional<Shape> known_integers(Value value);

/// One element of an integer tensor as an expression, likewise. The index may hold variables.
std::optional<Expr> known_integer(Value value, const Shape& index);

/// `value` as a constant or as a list of sizes, if it can be written so; else `value` itself.
/// Doing this after each op of a foreign graph turns its shape arithmetic into expressions.
Value settle(Value value);

}  // namespace supple::ops
