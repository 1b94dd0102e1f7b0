#pragma once

#include "ir/graph.h"

namespace supple {

/// Finds GELU, exact or by tanh, with its factors in any order.
///
///   x * (erf(x / sqrt(2)) + 1) * 0.5  =>  gelu(x)
///
/// Needs `simplify-arithmetic`. 16-bit floats are left alone.
[[nodiscard]] Graph recognize_gelu(const Graph& graph);

}  // namespace supple
