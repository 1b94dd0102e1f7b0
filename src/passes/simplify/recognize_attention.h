#pragma once

#include "ir/graph.h"

namespace supple {

/// Finds attention, so that the scores never reach memory.
///
///   softmax(q @ kT * scale + bias) @ v  =>  attention(q, k, v, bias)
///
/// Scales may sit on `q`, on `k` or on their product, which a `tanh` may cap. Several biases may be
/// added, the scores may be masked by a `where`, and NaN weights may be zeroed, as PyTorch exports
/// it. So may whole rows of weights, as Supple does. Only f32 is matched.
[[nodiscard]] Graph recognize_attention(const Graph& graph);

}  // namespace supple
