#pragma once

#include "ir/graph.h"

namespace supple {

/// Picks and rearranges codes before they are decoded, so that a quantised table is never whole in
/// floats, and a product finds the `dequantize` of its weight next to it.
///
///   gather(dequantize(nibbles(B), s), i)  =>  dequantize(nibbles(gather(B, i)), gather(s, i))
///   reshape(dequantize(constant W, s))    =>  dequantize(reshape(constant W), s)
///
/// Results are bit-identical. Only views of constants move: permutes, and others if one scale
/// serves the whole tensor. The transpose of a matrix stays, as a product reads through it.
[[nodiscard]] Graph delay_dequantize(const Graph& graph);

}  // namespace supple
