#pragma once

#include "ir/graph.h"

namespace supple {

/// Replaces each composite by the primitives that define it.
///
///   sigmoid(x)  =>  1 / (exp(-x) + 1)
[[nodiscard]] Graph expand_composites(const Graph& graph);

}  // namespace supple
