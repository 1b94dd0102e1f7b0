#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives a matmul, a convolution or attention the 16-bit operands that were widened for it, which
/// is what a GPU's tensor cores take.
///
///   matmul(cast(a, f32), cast(b, f32))  =>  dense(a, b, dtype=f32)
///
/// A constant is narrowed only if it loses nothing. A convolution's sums are rounded before its
/// bias is added, as they are in PyTorch on a GPU, so one whose result stays f32 is left alone. So
/// is such attention.
[[nodiscard]] Graph narrow_products(const Graph& graph);

}  // namespace supple
