// What a model's structure says of how much rounding its products can bear.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace supple {

/// Whether layers add their results to a sum that is never itself normalised, as in most language
/// models. A few channels of such a sum grow far beyond the rest, and one scale for a whole row
/// would round the others away.
bool has_open_residual(const Graph& graph);

/// By node position: whether a product, an attention or a normalisation comes after it. If none
/// does, its errors reach the results as they are.
std::vector<bool> find_inner_nodes(const Graph& graph);

}  // namespace supple
