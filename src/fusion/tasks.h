// A graph cut into tasks: the kernels and library calls that compute it.
#pragma once

#include "fusion/dataflow.h"
#include "library/descriptor.h"

namespace supple {

/// A library call, a generated kernel, or a library call with a kernel as its epilogue.
struct Task {
  Value result;  ///< A kernel may store others too, and this one may be a part of a cat.
  const Node* library = nullptr;
  library::CallDraft call;  ///< The base of its result is the value whose memory it writes.
  std::optional<Dataflow> flow;
  /// Whether the library's result is held only a block at a time, for the epilogue to read.
  bool is_transient = false;

  /// The stored values that it reads, other than its own, and those that it writes.
  [[nodiscard]] Values reads() const;
  [[nodiscard]] Values writes() const;
};

/// Decides all that is stored, and returns the tasks in the order in which they run. With no `isa`,
/// they are for a GPU.
std::vector<Task> make_tasks(const Graph& graph, Storage& storage, std::optional<Isa> isa);

}  // namespace supple
