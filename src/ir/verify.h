// The verifier.
#pragma once

#include "ir/graph.h"

namespace supple {

/// Throws unless the graph is well formed: operands come before their users, an input or an earlier
/// node gives each symbol its value, and inference agrees with each node's types.
void verify(const Graph& graph);

/// All of that but inference, for a graph that is about to be copied, which infers its types again.
void verify_structure(const Graph& graph);

}  // namespace supple
