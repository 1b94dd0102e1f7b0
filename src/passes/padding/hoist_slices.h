#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves a short slice ahead of the products whose other rows nothing reads. A classifier reads one
/// token, so its last layer then computes one row, apart from the keys and the values.
///
///   slice(relu(x @ w), axis=1, size=1)  =>  relu(slice(x, axis=1, size=1) @ w)
///
/// A value that anything else reads is left alone, and so are the graph's regions.
[[nodiscard]] Graph hoist_slices(const Graph& graph);

/// Whether `hoist_slices` would change the graph.
bool has_slices_to_hoist(const Graph& graph);

}  // namespace supple
