#pragma once

#include "ir/graph.h"

namespace supple {

/// Leaves library ops only in the forms that cuBLASLt, cuDNN and the GPU's own kernels take.
///
///   convolve(x, w, b, low=0)  =>  max(convolve(x, w) + b, 0)
///
/// A convolution is padded equally at both ends of each axis. Attention stays whole only on 16-bit
/// floats with heads that cuDNN takes; any other becomes products and a softmax.
/// Products of floats are left alone, and the rest is as in `lower-library-ops`.
[[nodiscard]] Graph lower_gpu_library_ops(const Graph& graph);

}  // namespace supple
