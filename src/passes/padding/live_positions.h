// The nodes that work out, in each call, which positions of a padded batch can reach a result.
#pragma once

#include "ir/rewrite.h"
#include "passes/padding/demand.h"

namespace supple::padding {

/// Adds a bool[sequences, length] to the copier's graph. It holds for the tokens that a sink reads,
/// and for the keys that any attention leaves open.
///
/// A whole sequence is live if a hidden token could matter after all: when a query that is needed
/// sees no key, so that its softmax spreads over the hidden ones, or when a token has a NaN, an
/// infinity or a number so large that a mask might not hide it.
///
/// `is_copied` tells by node which of `graph` are in the copier: all that read no packed node.
Value live_positions(const Graph& graph, const Demand& demand, const GraphCopier& copier,
                     const std::vector<bool>& is_copied);

}  // namespace supple::padding
