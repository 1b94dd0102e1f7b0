#pragma once

#include "ir/graph.h"

namespace supple {

/// Has each call lay out in panels the filters that are no constants, as those in training are not.
/// They have to be reordered anyway, and a convolution can then use Winograd's method.
///
///   convolve(x, filters)  =>  convolve(x, from_panels(copy(panels of filters)))
///
/// Grouped convolutions, and filters that do not fill whole panels, are left alone.
[[nodiscard]] Graph pack_filters(const Graph& graph, int64_t panel_width);

/// Whether the node is a convolution of one group whose filters are an input, and are not packed.
bool has_live_filters(const Node& node);

}  // namespace supple
