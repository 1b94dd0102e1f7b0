#pragma once

#include "ir/graph.h"

namespace supple {

/// Turns attention back into products and a softmax, for formats that lack it.
///
///   attention(q, k, v, bias)  =>  softmax(q @ k.mT * scale + bias) @ v
///
/// With `zero_masked`, the rows that see nothing are found from the masks alone, which the layers
/// of a model share. That can differ only where a query or a key is not finite.
[[nodiscard]] Graph expand_attention(const Graph& graph);

}  // namespace supple
