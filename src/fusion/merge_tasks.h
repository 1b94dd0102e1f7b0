// Choosing which tasks become one: a matmul and its epilogue, or two kernels over the same
// elements.
#pragma once

#include "fusion/tasks.h"

namespace supple {

/// A pointwise kernel that alone reads a product runs inside the product's loop, on each block
/// while that is in cache. It rewrites the block in place, or if it gives another dtype, reads it
/// from scratch memory. For each other product, this notes why.
void attach_epilogues(std::vector<Task>& tasks, Storage& storage);

/// Merges each kernel with a recent one that touches the same memory, where one can move to the
/// other's place in the order, so no cycle can form. A value that only they read is no longer
/// stored. A pointwise kernel joins an epilogue in the same way, which then has several results.
void merge_kernels(std::vector<Task>& tasks, const Storage& storage);

}  // namespace supple
