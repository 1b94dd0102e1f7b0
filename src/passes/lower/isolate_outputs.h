#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives each output a value of its own that some kernel can write.
///
///   return %input, %y, %y  =>  return copy(%input), %y, copy(%y)
///
/// It must run last: other passes would drop the copies.
[[nodiscard]] Graph isolate_outputs(const Graph& graph);

}  // namespace supple
