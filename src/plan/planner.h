// From a lowered graph to a plan, and the kernels that it needs compiled.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "loops/loop_ir.h"
#include "plan/memory_plan.h"
#include "plan/step_note.h"
#include "runtime/plan.h"

namespace supple {

struct PlanDraft {
  Plan plan;
  std::vector<Kernel> kernels;  ///< Distinct, and numbered as the plan's steps number them.
  std::vector<StepNote> notes;  ///< One for each step that does more than write a size.
  std::vector<Lifetime> lifetimes;
};

/// Takes a graph from `Pipeline::lower` that has no effects and no regions. Throws, naming the
/// node, on a list as an output, and on a GPU's tensor in a plan for the CPU.
PlanDraft plan_graph(const Graph& graph, Target target);

}  // namespace supple
