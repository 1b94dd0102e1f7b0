#pragma once

#include "ir/graph.h"

namespace supple {

/// Removes the work on tensors that have an extent of 0, so that only inputs and outputs are empty.
///
///   reduce_sum(x: f32[n, 0], axes=[1])  =>  broadcast(0, [n])
///
/// A reduction of nothing is its identity, and a mean NaN. A cat drops its empty operands, a pad of
/// nothing is its fill, a product over no terms is zeros, and a scatter of nothing is its operand.
/// Picking from nothing is left alone, as it must raise, and so are effects and control flow.
[[nodiscard]] Graph remove_empty(const Graph& graph);

}  // namespace supple
