#pragma once

#include "ir/graph.h"

namespace supple {

/// Replaces the one piece of a split that can have no more with the tensor that was split.
///
///   unpack(split(x: f32[n, 4], axis=1, size=8), size=1)  =>  x
///
/// An unbind is left alone, as its one slice has a lower rank.
[[nodiscard]] Graph eliminate_trivial_split(const Graph& graph);

}  // namespace supple
