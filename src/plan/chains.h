// Running neighbouring tasks as one step, a few rows at a time, so that what one leaves for the
// next is still in cache, and threads meet only once.
#pragma once

#include "fusion/tasks.h"

namespace supple {

struct Chain {
  std::span<const Task> tasks;
  /// Any share of these rows, taken from each task's outermost loop, reads of the others' results
  /// only what the same share of them writes. If there is none, no task reads another's result.
  std::optional<Expr> rows;
  /// Whether it is instead a depthwise convolution and its neighbours, which can run in bands.
  bool is_banded = false;
};

/// Generated kernels and small matmuls are chained by rows. The pieces of a cat always share a
/// chain.
std::vector<Chain> make_chains(std::span<const Task> tasks, const Storage& storage);

}  // namespace supple
