// Putting a group's statements into loops for the CPU.
#pragma once

#include "fusion/dataflow.h"

namespace supple {

/// Picks the variable whose values go in the lanes, and hoists each statement as far out as it can.
///
/// - With no reduction, that is the last outer variable.
/// - Reductions along contiguous rows use the last inner variable. Each has its own loop, and a
///   value that two loops need is kept in scratch memory between them.
/// - Other reductions run side by side, one for each lane of the last outer variable.
Kernel schedule(const Dataflow& flow);

}  // namespace supple
