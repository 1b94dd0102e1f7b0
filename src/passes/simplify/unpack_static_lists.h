#pragma once

#include "ir/graph.h"

namespace supple {

/// Turns the items taken from a split or an unbind into slices, so that no list is built.
///
///   unpack(split(x, axis=0, size=2), size=2)  =>  slice(x, 0, 2), slice(x, 2, 2)
///
/// A list that is itself an output is left alone.
/// With `keeps_dynamic`, a list whose length is not a constant is left alone.
[[nodiscard]] Graph unpack_static_lists(const Graph& graph, bool keeps_dynamic);

}  // namespace supple
