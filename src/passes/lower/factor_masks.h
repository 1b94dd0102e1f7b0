#pragma once

#include "ir/graph.h"

namespace supple {

/// Keeps attention's masks in memory in proportion to the length, and not to its square.
///
/// A mask is cut into the terms that it joins. Those that follow from the key alone, such as
/// padding, become one row. Those that follow from the distance between the query and the key, such
/// as causality, a window or ALiBi, have one value on each diagonal. They become a vector of those,
/// which a view with strides of -1 and 1 spreads out again.
///
///   attention(q, k, v, keep=(key <= query) & is_token)
///     =>  attention(q, k, v, keep=diagonals(key <= query), second_keep=first_row(is_token))
///
/// A mask with any other term is left alone. Merging common subexpressions afterwards would undo
/// it.
[[nodiscard]] Graph factor_masks(const Graph& graph);

}  // namespace supple
