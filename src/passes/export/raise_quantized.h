#pragma once

#include "ir/graph.h"

namespace supple {

/// Spells the integer kernels' ops as products of dequantised values, for exporters and for a GPU.
///
///   matmul_bytes(a, w)  =>  dequantize(a) @ dequantize(w)
///
/// It needs their weights unpacked. A convolution whose images each have a zero point of their own
/// is summed in f32, which can round.
[[nodiscard]] Graph raise_quantized(const Graph& graph);

}  // namespace supple
