// A graph cut into tasks, each of which becomes one step of its plan.
#pragma once

#include <optional>
#include <vector>

#include "fusion/dataflow.h"

namespace supple {

/// A library op, a generated kernel, or a matmul with a generated kernel as its epilogue.
struct Task {
  Value result;
  const Node* library = nullptr;
  /// The library op's operands; absent ones have no base. Those of a matmul or an attention have
  /// its result's leading axes, and an attention's result follows them.
  std::vector<StridedView> operands;
  bool has_packed_weights = false;
  std::optional<Dataflow> flow;

  /// The stored values that it reads.
  [[nodiscard]] Values reads() const;
};

/// Decides all that is stored, and returns the tasks in the order in which they run.
std::vector<Task> make_tasks(const Graph& graph, Storage& storage, int64_t panel_width);

}  // namespace supple
