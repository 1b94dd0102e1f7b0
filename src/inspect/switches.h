// A graph in which each call chooses one layer to run as a pass would have it.
#pragma once

#include "ir/graph.h"

namespace supple::inspect {

struct Switched {
  /// It has one more input, the last: an i64 that is a position in `origins`, or -1 for none.
  Graph graph;
  /// The layers that the pass changes. A layer is all the ops of one origin.
  std::vector<std::string> origins;
};

/// Computes each op that `pass` changes both ways, from the same operands, and picks one result.
///
///   x @ w  =>  where(layer == 3, pass(x @ w), x @ w)
///
/// The pass must rewrite each op on its own. Ops inside a branch or a loop stay as they are.
[[nodiscard]] Switched with_switches(const Graph& graph, FunctionRef<Graph(Graph)> pass);

}  // namespace supple::inspect
