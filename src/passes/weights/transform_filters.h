#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives each 3x3 convolution of stride 1 a second copy of its packed f32 filters, evaluated at
/// Winograd's points. Each call then picks the faster method for its sizes.
///
///   convolve(x, from_panels(w), b)  =>  convolve(x, from_panels(w), b, constant [panel, point,
///   ...])
///
/// Tiles have 4 x 4 outputs, or 2 x 2 for filters so large that reading them takes longer than the
/// products do. Convolutions with few channels or filters are left alone.
[[nodiscard]] Graph transform_filters(const Graph& graph);

}  // namespace supple
