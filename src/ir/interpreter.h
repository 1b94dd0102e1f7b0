// The reference interpreter: the oracle for passes and kernels, and the engine of constant folding.
// It is written to be plainly right, and never serves a user's call.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace supple {

/// Runs a graph whose composites have been expanded. Scalars are rank-0 tensors, and a list that
/// is an output gives all its items. Throws where a compiled program would.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

/// Runs one primitive with one tensor result, whose sizes are all constants. Absent operands are
/// ignored. The result of a view shares its operand's memory.
Tensor interpret_node(const Node& node, const std::vector<Tensor>& operands);

}  // namespace supple
