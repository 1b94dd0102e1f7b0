#pragma once

#include "ir/graph.h"

namespace supple {

/// Where all that is wanted of a few rows' product with a wide f32 weight is which column scores
/// highest, as in greedy decoding, reads that weight in 8 bits.
///
///   argmax(x @ w + bias)  =>  kept[argmax(x @ w[:, kept] + bias[kept])]
///
/// Each column's rounded score has a bound on its error, from the norms of what rounding took from
/// `x` and from that column. `kept` has every column that the bounds do not rule out, so the answer
/// is the same. How many those are depends on the data.
[[nodiscard]] Graph screen_heads(const Graph& graph);

}  // namespace supple
