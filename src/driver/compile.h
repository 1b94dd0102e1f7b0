// From a graph to a program.
#pragma once

#include <mutex>

#include "driver/routine.h"
#include "formats/onnx/source.h"

namespace supple {

struct Program::State {
  std::string source;  ///< Where the model came from.
  onnx::Source metadata;
  Graph graph;  ///< Simplified, with its weights packed.
  /// Guards the graph's sizes, which change when any expression is built. Calls build none.
  mutable std::mutex graph_mutex;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::unique_ptr<Routine> routine;
};

/// Compiles plans that serve every valid input. `source` names the model in `explain`.
std::shared_ptr<Program::State> compile(Graph graph, const Settings& settings,
                                        std::string source = "graph");

}  // namespace supple
