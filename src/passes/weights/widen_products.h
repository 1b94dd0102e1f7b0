#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives f32 operands to each matmul of 16-bit floats that has a constant weight, so that it
/// has the one form in which weights are packed.
///
///   matmul(x, w)  =>  cast(matmul(cast(x, f32), cast(w, f32)), f16)
[[nodiscard]] Graph widen_products(const Graph& graph);

}  // namespace supple
