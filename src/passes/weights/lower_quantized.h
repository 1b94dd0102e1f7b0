#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives products of quantised values to the integer kernels. Zero points and scales come after the
/// sums, where they run as the product's epilogue.
///
///   dequantize(a, s, z) @ dequantize(w, t)  =>  cast(matmul_bytes(a, w) - z * sum(w), f32) * (s *
///   t) x @ dequantize(w, t)                    =>  matmul_blocks(x, w, t)
///
/// A convolution that is grouped, or whose input is not quantised, has its filters decoded to
/// floats once. Rows of a quantised table are picked before they are decoded.
[[nodiscard]] Graph lower_quantized(const Graph& graph);

}  // namespace supple
