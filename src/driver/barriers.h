// What effects and control flow do when a routine reaches them.
#pragma once

#include "driver/routine.h"

namespace supple {

/// A node's compiled regions. Each takes the values of some symbols before its own inputs.
struct Regions {
  std::vector<std::shared_ptr<const Routine>> routines;
  size_t symbol_count = 0;
};

/// The function takes those symbols and then the node's operands. It does not refer to the node.
decltype(Routine::Stage::run) barrier_function(const Node& node, Regions regions);

}  // namespace supple
