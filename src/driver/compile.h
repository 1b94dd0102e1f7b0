// From a graph to a program.
#pragma once

#include <mutex>

#include "driver/stages.h"
#include "formats/onnx/source.h"
#include "saved/saved_program.h"
#include "supple/program.h"

namespace supple {

class Readings;

struct Program::State : Callable {
  State(std::string from, Machine on) : Callable(std::move(on)), source(std::move(from)) {}

  std::string source;  ///< Where the model came from.
  onnx::Source metadata;
  std::vector<std::string> disabled_passes;  ///< They stay off in code for other targets.
  std::string precision;                     ///< As it was asked for in `load`.
  bool has_unread_padding = false;
  std::vector<std::string> padding_notes;  ///< What is skipped, or why nothing can be.
  Graph graph;                             ///< Simplified. For a CPU, its weights are packed.
  /// Guards the graph's sizes, which change when any expression is built. Calls build none.
  mutable std::mutex graph_mutex;
  std::vector<RoutinePart> parts;
  /// Set if its ONNX file allows calls that `routine` does not take.
  std::shared_ptr<const Readings> readings;
  /// The `.supple` file that it came from, if it did. It then has no graph and no parts.
  std::optional<saved::SavedProgram> saved;
  /// What `Program::with_inputs` has made, by the names that it was given.
  mutable std::map<std::vector<std::string>, std::shared_ptr<const State>> with_inputs;
  mutable std::mutex with_inputs_mutex;
};

/// Compiles plans that serve every valid input. `source` names the model in `explain` and in the
/// log.
std::shared_ptr<Program::State> compile(Graph graph, Settings settings,
                                        std::string source = "graph");

/// The same for a graph whose weights are prepared, as those of a program's own graph are.
std::shared_ptr<Program::State> compile_prepared(Graph graph, Settings settings,
                                                 std::string source);

}  // namespace supple
