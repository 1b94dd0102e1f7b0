#pragma once

#include "ir/graph.h"

namespace supple {

/// Stores each constant matrix of filters with one filter after another, as cuDNN reads them.
///
///   convolve(x, w)  =>  convolve(x, from_panels(w in panels of one column))
[[nodiscard]] Graph transpose_filters(const Graph& graph);

}  // namespace supple
