#pragma once

#include "ir/graph.h"

namespace supple {

/// Leaves attention with at most a causal mask, which a GPU's kernels work out and never read, and
/// one bias with aligned rows. A term that follows from the key alone, such as padding, is one row.
///
///   attention(q, k, v, keep=(key <= query) & is_token)
///     =>  attention(q, k, v, bias=where(first_row(is_token), 0, -inf), keep=key <= query)
///
/// Needs `lower-gpu-library-ops`. No later pass may fold the causal mask.
[[nodiscard]] Graph lower_gpu_masks(const Graph& graph);

}  // namespace supple
