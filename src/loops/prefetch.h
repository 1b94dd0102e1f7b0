// Asking for memory ahead of time, where a CPU cannot tell by itself what a kernel will read.
#pragma once

#include "fusion/dataflow.h"
#include "loops/loop_ir.h"

namespace supple {

/// Adds prefetches to the kernel that was scheduled from `flow`.
///
/// - A read of a table's row fetches the row that a later index names.
/// - A kernel that goes over each row several times, as a softmax does, leaves memory idle in all
///   passes but the first and the last. Its busiest pass fetches the next row.
/// - A walk down columns, and a transpose, follow more rows than the hardware can keep track of.
void add_prefetches(Kernel& kernel, const Dataflow& flow, int lanes);

}  // namespace supple
