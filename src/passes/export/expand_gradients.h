#pragma once

#include "ir/graph.h"

namespace supple {

/// Writes as matmuls the gradients that only a CPU has kernels for, so that a GPU or another
/// runtime can take them. They then hold all of an attention's scores, or all of a convolution's
/// windows, in memory.
[[nodiscard]] Graph expand_gradients(const Graph& graph);

}  // namespace supple
