// Putting a dataflow's statements into loops.
#pragma once

#include "fusion/dataflow.h"
#include "loops/loop_ir.h"

namespace supple {

/// Which variable's values go in the lanes of a vector.
enum class Lanes : std::uint8_t {
  /// The last outer one. Any reductions run side by side, one for each lane.
  across_rows,
  /// The last inner one. Reductions that do not depend on one another share a loop, and a value
  /// that two loops need is kept in scratch memory between them.
  along_rows,
};

/// The one along which more of the loads are contiguous.
Lanes preferred_lanes(const Dataflow& flow);

/// Which values go to scratch memory so as not to be computed again.
enum class Keep : std::uint8_t {
  nothing,
  /// Those that two loops compute, and in a prologue those that all rows would.
  computed,
  /// Those that two loops compute or load.
  rows,
};

/// Hoists each statement as far out as it can go.
Kernel schedule(const Dataflow& flow, Lanes lanes, Keep keep = Keep::computed);

}  // namespace supple
