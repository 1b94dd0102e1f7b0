// A graph as a `func.func @main` on tensors, in MLIR's upstream dialects.
#pragma once

#include <string>

#include "ir/graph.h"

namespace supple::mlir {

/// Needs attention expanded, lists unpacked and weights unpacked.
std::string export_module(const Graph& source);

}  // namespace supple::mlir
