// From a graph to a program.
#pragma once

#include <mutex>

#include "driver/stages.h"
#include "formats/onnx/source.h"
#include "saved/saved_program.h"
#include "supple/program.h"

namespace supple {

struct Program::State : Callable {
  State(std::string from, Machine on) : Callable(std::move(on)), source(std::move(from)) {}

  std::string source;  ///< Where the model came from.
  onnx::Source metadata;
  std::vector<std::string> disabled_passes;  ///< They stay off in code for other targets.
  Graph graph;                               ///< Simplified. For a CPU, its weights are packed.
  /// Guards the graph's sizes, which change when any expression is built. Calls build none.
  mutable std::mutex graph_mutex;
  std::vector<RoutinePart> parts;
  /// The `.supple` file that it came from, if it did. It then has no graph and no parts.
  std::optional<saved::SavedProgram> saved;
};

/// Compiles plans that serve every valid input. `source` names the model in `explain` and in the
/// log.
std::shared_ptr<Program::State> compile(Graph graph, Settings settings,
                                        std::string source = "graph");

}  // namespace supple
