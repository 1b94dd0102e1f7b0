#pragma once

#include "ir/graph.h"

namespace supple {

/// Stores the constant right operand of each f32 or integer matmul or ungrouped `convolve` as the
/// microkernel reads it, in panels of `panel_width` columns. One that was widened for the product
/// keeps its own dtype, in that weight format. Depthwise filters, which are few, are widened. So
/// that a token reads fewer bytes, a large f32 matrix is stored in 16 bits if they hold it exactly.
/// A `cat` of matrices along their columns counts as one constant.
///
///   x @ constant f32[k, n]  =>  x @ from_panels(constant f32[n / width, k, width])
[[nodiscard]] Graph pack_weights(const Graph& graph, int64_t panel_width);

/// The inverse, which also drops transformed filters. It gives a graph that suits any machine.
[[nodiscard]] Graph unpack_weights(const Graph& graph);

}  // namespace supple
