#pragma once

#include "ir/graph.h"

namespace supple {

/// Runs a model's layers on only those positions of a padded batch that can reach a result.
///
///   sum(layers(x) * mask)  =>  sum(spread(layers(pick(x, live)), live) * mask)
///
/// The live tokens of all sequences lie end to end, as one sequence whose length depends on the
/// data, and `ragged_attention` keeps them apart. `demand.h` says which nodes can run so, and
/// `live_positions.h` which positions are live. The others get zeros, which their readers ignore.
[[nodiscard]] Graph skip_padding(const Graph& graph);

}  // namespace supple
