// Choosing which tasks become one: a matmul and its epilogue, or two kernels over the same
// elements.
#pragma once

#include "fusion/tasks.h"

namespace supple {

/// Moves each matmul that only one pointwise kernel reads into that kernel's task, and
/// notes why each other one stays.
void attach_epilogues(std::vector<Task>& tasks, Storage& storage);

/// Merges each kernel with a recent one that touches the same memory, where one can move to the
/// other's place in the order, so no cycle can form. A value that only they read is no longer
/// stored.
void merge_kernels(std::vector<Task>& tasks, const Storage& storage);

}  // namespace supple
