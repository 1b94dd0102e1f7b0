#pragma once

#include "ir/graph.h"

namespace supple::mlir {

/// Expands the composites but for plain convolutions, and spells out the casts and broadcasts that
/// `linalg` does not make by itself.
[[nodiscard]] Graph legalize(const Graph& graph);

}  // namespace supple::mlir
