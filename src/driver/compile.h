// From a graph to a program.
#pragma once

#include <mutex>

#include "fusion/planner.h"
#include "runtime/executor.h"

namespace supple {

struct Program::State {
  std::string source;  ///< Where the model came from.
  /// Simplified, with its weights packed. It also owns the expressions in the plan.
  Graph graph;
  /// Guards the graph's sizes, which change when any expression is built. Calls build none.
  mutable std::mutex graph_mutex;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<StepNote> notes;
  std::vector<Lifetime> lifetimes;
  std::unique_ptr<Executor> executor;
};

/// Compiles every kernel that any valid input needs. `source` names the model in `explain`.
std::shared_ptr<const Program::State> compile(Graph graph, const Options& options,
                                              std::string source = "graph");

}  // namespace supple
