#pragma once

#include "ir/graph.h"

namespace supple {

/// Drops the nodes that no output needs, and respells sizes under all that the checks imply.
///
///   %unused = exp %x; return %x  =>  return %x
///
/// Inputs stay, and so do the size checks of dropped nodes: a call that was invalid stays invalid.
[[nodiscard]] Graph remove_dead_code(const Graph& graph);

}  // namespace supple
