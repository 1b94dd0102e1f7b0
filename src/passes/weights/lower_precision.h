#pragma once

#include "ir/graph.h"

namespace supple {

/// Rounds to bf16 each f32 weight of a matmul or a convolution, and what that weight multiplies.
/// Sums and all other ops stay in f32. Embedding tables are rounded too.
///
///   x @ constant f32 w  =>  cast(cast(x, bf16), f32) @ cast(constant bf16 w, f32)
///
/// A weight is a constant, or an input of fixed sizes. Products of few terms are left alone: they
/// would gain nothing, and they are how models work out angles and coordinates.
[[nodiscard]] Graph lower_precision(const Graph& graph);

}  // namespace supple
