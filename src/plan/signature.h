// The part of a plan that meets the caller: its inputs, outputs and checks.
#pragma once

#include "ir/graph.h"
#include "runtime/plan.h"

namespace supple {

TensorInfo describe_tensor(const std::string& name, const Type& type);

/// Fills in the plan's ports, its checks, and where each symbol gets its value.
void plan_signature(const Graph& graph, Plan& plan);

}  // namespace supple
