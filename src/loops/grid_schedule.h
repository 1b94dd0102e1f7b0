// Putting a dataflow's statements on a GPU's threads.
#pragma once

#include "loops/loop_ir.h"
#include "loops/schedule.h"

namespace supple {

struct GridKernel {
  Kernel kernel;
  Expr extent;  ///< It is launched unless this is 0.
};

/// One or two kernels, of which each call launches at most one. Where sizes allow, that has 32-bit
/// offsets, and keeps in registers the rows that it passes over more than once.
std::vector<GridKernel> schedule_grid(const Dataflow& flow, Lanes lanes);

/// The loops in the nest that starts at `loop`, outermost first.
std::vector<const Statement*> nest_of(const Statement& loop);

/// Calls `visit` on each largest part of `expr` that is no constant and depends on no variable.
/// These are a GPU kernel's arguments, so the host works them out once for all threads.
void for_each_argument(Expr expr, FunctionRef<void(Expr)> visit);

}  // namespace supple
