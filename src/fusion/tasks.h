// A graph cut into tasks: the kernels and library calls that compute it.
#pragma once

#include "fusion/dataflow.h"
#include "runtime/target.h"

namespace supple {

/// A library op, a generated kernel, or a matmul or a convolution with a kernel as its epilogue.
struct Task {
  Value result;  ///< A kernel may store others too, and this one may be a part of a cat.
  const Node* library = nullptr;
  /// The library op's operands; absent ones have no base. Those of a matmul or an attention have
  /// its result's leading axes, and an attention's result follows them.
  std::vector<StridedView> operands;
  bool has_packed_weights = false;
  std::optional<Dataflow> flow;

  /// The stored values that it reads, other than its own result, and those that it writes.
  [[nodiscard]] Values reads() const;
  [[nodiscard]] Values writes() const;
};

/// Whether the node is a convolution with one filter for each channel.
bool is_depthwise(const Node& node);

/// Decides all that is stored, and returns the tasks in the order in which they run.
std::vector<Task> make_tasks(const Graph& graph, Storage& storage, Target target);

}  // namespace supple
