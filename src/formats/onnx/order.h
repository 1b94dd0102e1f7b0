// The order of a graph's nodes, which files do not always give as ONNX asks.
#pragma once

#include "formats/onnx/model.h"

namespace supple::onnx {

/// Moves each node after those that define what it or its subgraphs read, and fills in `captures`.
/// Subgraphs must be sorted first. Nodes that are in order stay so. A cycle stays too, and shows as
/// a value that is read before it is defined.
void sort_nodes(GraphProto& graph);

/// The names that the node's subgraphs read from outside, sorted.
std::vector<std::string_view> captures_of(const NodeProto& node);

}  // namespace supple::onnx
