#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves into a product the ops that alone read it, as far as cuBLASLt's epilogues go.
///
///   gelu(matmul(x, w) + b)  =>  dense(x, w, b, gelu=true)
///
/// They are, in this order: a bias, the rounding to the operands' dtype, and the tanh form of GELU.
/// No rounding is dropped. ReLU is left alone, as cuBLASLt's need not keep a NaN, and so is a
/// product that may sum nothing.
[[nodiscard]] Graph fuse_epilogues(const Graph& graph);

}  // namespace supple
