// The verifier.
#pragma once

#include "ir/graph.h"

namespace supple {

/// Throws unless the graph is well formed: operands come before their users, every symbol is given
/// its value by an input, there is an output, and inference agrees with each node's types.
void verify(const Graph& graph);

}  // namespace supple
