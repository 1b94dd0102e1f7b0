#pragma once

#include "ir/graph.h"

namespace supple {

/// Joins the products of one value with several constant matrices, such as Q, K and V, into one.
///
///   x @ A + a, x @ B + b  =>  y = x @ cat(A, B) + cat(a, b); slice(y), slice(y)
///
/// Biases are joined only when every product has one, and so are roundings to 16 bits.
/// `fold-constants` computes the joins.
[[nodiscard]] Graph merge_sibling_matmuls(const Graph& graph);

}  // namespace supple
