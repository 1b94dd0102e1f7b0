// Type, device and shape inference.
#pragma once

#include <span>

#include "ir/graph.h"

namespace supple {

/// Fills in `node.types`, pads its operands to the op's row, and makes its axes non-negative.
/// Records what the sizes need in the node's graph, and throws if the op cannot apply.
void infer_types(Node& node);

/// The shape that all of `shapes` broadcast to. Records what that needs in `graph`.
Shape broadcast_shapes(Graph& graph, std::span<const Shape> shapes);

/// How many whole windows fit along an axis. Records in `graph` that at least one must.
Expr count_windows(Graph& graph, Expr length, Expr size, Expr stride, Expr dilation);

/// `axis` counted from the front. Throws unless it is in [-rank, rank).
int64_t normalize_axis(int64_t axis, int64_t rank);

}  // namespace supple
