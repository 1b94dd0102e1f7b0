#pragma once

#include "ir/graph.h"

namespace supple {

/// Finds layer norm where a graph spells it out over trailing axes.
///
///   d = x - mean(x); d / sqrt(mean(d * d) + eps) * w + b  =>  layer_norm(x, w, b)
///
/// Needs `simplify-arithmetic` and common subexpressions merged. 16-bit floats are left alone.
[[nodiscard]] Graph recognize_layer_norm(const Graph& graph);

}  // namespace supple
