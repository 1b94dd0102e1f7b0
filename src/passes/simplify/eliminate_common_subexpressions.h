#pragma once

#include "ir/graph.h"

namespace supple {

/// Keeps one of each set of nodes with the same op, operands and attributes.
///
///   add(x, y), add(y, x)  =>  add(x, y), twice
///
/// Constants compare by their bits. Nodes that hold regions are left alone.
[[nodiscard]] Graph eliminate_common_subexpressions(const Graph& graph);

}  // namespace supple
