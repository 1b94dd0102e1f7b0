#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves the constant scale and shift of each channel that follow a convolution, such as batch
/// norm's, into its constant f32 weights. That can change a result's last bits.
///
///   (conv(x, w) - mean) * scale  =>  conv(x, w * scale, -mean * scale)
///
/// Needs constants folded. A value that something else reads too ends the run of ops that moves, as
/// does a constant that is not finite or a scale of 0.
[[nodiscard]] Graph fold_convolution_scales(const Graph& graph);

}  // namespace supple
