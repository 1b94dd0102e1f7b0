// The schedules of one dataflow, between which each call picks by the length of its rows.
#pragma once

#include "loops/schedule.h"
#include "runtime/target.h"

namespace supple {

struct Alternative {
  Dataflow flow;
  Lanes lanes = Lanes::across_rows;
  /// Whether it is one of the two halves of a reduction that is cut into blocks. The first fills
  /// the memory for partial results, of `partial_bytes`, and the second reads it.
  bool is_half = false;
  Expr partial_bytes;
};

/// In each call, the `extent` of just one alternative is not 0, or those of two halves. The choice
/// depends on sizes alone, so results do not depend on the number of threads.
///
/// - On a CPU, very short rows run side by side in the lanes.
/// - Very long rows, and long reductions down columns, are cut into blocks that threads can share.
std::vector<Alternative> alternatives_for(const Dataflow& flow, Target target);

}  // namespace supple
