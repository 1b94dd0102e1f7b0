#pragma once

#include "ir/graph.h"

namespace supple {

/// Undoes `lower-convolutions`, for formats whose convolutions have channels first.
///
///   convolve(x, w, b, low=0)  =>  permute(relu(conv(permute(x), w as filters, b)))
///
/// Folding views and constants then removes the permutes.
[[nodiscard]] Graph raise_convolutions(const Graph& graph);

}  // namespace supple
