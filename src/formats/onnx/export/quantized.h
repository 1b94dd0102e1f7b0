// Quantised arithmetic as the ONNX ops that runtimes have kernels for.
#pragma once

#include "formats/onnx/source.h"
#include "ir/graph.h"

namespace supple::onnx {

/// Leaves no `quantize`, `dequantize` or `nibbles` in the graph. Each becomes part of a node that
/// is added to those that `source` keeps, or else is expanded. Weights keep their width either way.
///
///   matmul(dequantize(a, none, za), dequantize(b, none, zb))  =>  MatMulInteger
///   conv(dequantize(x, none, zx), dequantize(w, none, zw))    =>  ConvInteger
///   matmul(x, transpose(dequantize(nibbles(B), s, z)))        =>  MatMulNBits
///   quantize, dequantize                                      =>  QuantizeLinear, DequantizeLinear
[[nodiscard]] Graph spell_quantized_ops(const Graph& graph, int64_t opset, Source& source);

}  // namespace supple::onnx
