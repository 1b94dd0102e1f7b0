#pragma once

#include "ir/graph.h"

namespace supple {

/// Replaces each convolution that the microkernels do not take by a matmul of its filters with its
/// windows.
///
///   conv(x, w)  =>  reshape(matmul(reshape(w), reshape(restride(pad(x)))))
///
/// It runs ahead of the other composites, so that the passes on matmuls see these too.
[[nodiscard]] Graph expand_convolutions(const Graph& graph);

}  // namespace supple
