#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves into a product the ops that alone read it, as far as cuBLASLt's epilogues go.
///
///   relu(matmul(x, w) + b)  =>  dense(x, w, b, relu=true)
///
/// They are, in this order: a bias, the rounding to the operands' dtype, and ReLU or the tanh form
/// of GELU. No rounding is dropped. A product that may sum nothing is left alone.
[[nodiscard]] Graph fuse_epilogues(const Graph& graph);

}  // namespace supple
