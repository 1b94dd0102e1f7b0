#pragma once

#include "ir/graph.h"

namespace supple::onnx {

/// Rewrites each op that the opset has no form for in terms of those that it has.
[[nodiscard]] Graph legalize(const Graph& graph, int64_t opset);

}  // namespace supple::onnx
