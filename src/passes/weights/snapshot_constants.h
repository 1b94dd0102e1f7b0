#pragma once

#include "ir/graph.h"

namespace supple {

/// Gives each constant dense, aligned memory that the graph owns, so that kernels can read it and
/// the file that it came from may change.
[[nodiscard]] Graph snapshot_constants(const Graph& graph);

}  // namespace supple
