#pragma once

#include "ir/graph.h"

namespace supple {

/// Turns each convolution that the microkernels take into the primitive that has channels last,
/// together with the ReLU or the constant bounds that alone read it.
///
///   relu(conv(x, w, b))  =>  permute(convolve(permute(x), w as a matrix, b, low=0))
///
/// Those on f64 or integers, and those with more than three spatial axes, are left alone.
[[nodiscard]] Graph lower_convolutions(const Graph& graph);

}  // namespace supple
