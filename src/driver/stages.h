// Cutting a graph at its effects and its control flow.
#pragma once

#include "driver/block.h"
#include "runtime/routine.h"

namespace supple {

/// What `explain` lists, in order.
struct RoutinePart {
  const Block* block = nullptr;
  std::string text;  ///< Of anything else.
};

/// Takes a graph from `Pipeline::prepare`, and appends to `parts`. Each node runs in the
/// earliest block that can hold it, so there are as few as possible.
std::shared_ptr<Routine> compile_routine(const Graph& graph, const Settings& settings,
                                         Pipeline& pipeline, std::vector<RoutinePart>& parts);

}  // namespace supple
