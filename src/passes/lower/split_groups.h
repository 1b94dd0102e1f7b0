#pragma once

#include "ir/graph.h"

namespace supple {

/// Makes a convolution of each wide group, so that its filters can be packed and can use Winograd's
/// method.
///
///   convolve(x, w, groups=2)  =>  cat(convolve(x[..., :64], w[:, :64]),
///                                     convolve(x[..., 64:], w[:, 64:]))
///
/// Narrow groups are left alone, and so are filters that are not f32 constants.
[[nodiscard]] Graph split_groups(const Graph& graph);

/// The inverse, for formats that have grouped convolutions.
[[nodiscard]] Graph join_groups(const Graph& graph);

}  // namespace supple
