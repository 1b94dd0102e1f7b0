#pragma once

#include "ir/graph.h"

namespace supple {

/// Computes primitives whose operands are all constants, with the interpreter.
///
///   permute(constant W, [1, 0])  =>  constant W.T
///
/// A result that would be much larger than its operands is left to kernels, and packed weights
/// stay packed. Composites are left alone, and quantised weights are not widened. A 16-bit weight
/// stays in 16 bits: its widening is moved past the ops that only rearrange it.
///
///   permute(cast(constant bf16 W, f32), [1, 0])  =>  cast(constant bf16 W.T, f32)
[[nodiscard]] Graph fold_constants(const Graph& graph);

}  // namespace supple
