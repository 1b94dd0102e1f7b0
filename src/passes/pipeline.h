// The passes by name, and the order in which they run. The pipeline times, dumps and verifies.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/weights/precision.h"

namespace supple {

struct PipelineOptions {
  /// Optional passes to leave out.
  std::vector<std::string> disabled;
  /// If not empty, the IR after each pass is written here and verified.
  std::filesystem::path dump_dir;
  /// The columns in a panel of packed weights.
  int64_t panel_width = 16;
  /// Whether a list stays whole if its length changes from call to call.
  bool keeps_dynamic_lists = false;
  bool is_for_gpu = false;
  /// Whether the graph may take forms that are quicker here, and would suit no other runtime.
  bool is_never_saved = false;
  Precision precision = Precision::unchanged;  ///< What `simplify` lowers products to.
  /// Whether the caller ignores the padded positions of each output.
  bool has_unread_padding = false;
};

/// The names of all passes.
std::vector<std::string> pass_names();
/// Those that may be turned off.
std::vector<std::string> optional_passes();
/// Those of `simplify` that a program runs well enough without.
std::vector<std::string> optional_simplifying_passes();

class Pipeline {
 public:
  /// Throws if a disabled pass does not exist or is not optional.
  explicit Pipeline(PipelineOptions options = {});

  /// Runs the named passes in order.
  Graph run(Graph graph, const std::vector<std::string>& names);

  /// Gives the graph that suits any back end, with its composites whole.
  Graph simplify(Graph graph);
  /// Turns a simplified graph, or a prepared one that is unpacked, into what exporters take.
  Graph prepare_export(Graph graph);
  /// Simplifies a graph and prepares its constants, which for a CPU are packed. The result owns all
  /// its memory.
  Graph prepare(Graph graph);
  struct Leaner {
    std::optional<Graph> graph;              ///< Nothing if it would be the same.
    std::vector<std::string> padding_notes;  ///< What is skipped, or why nothing can be.
  };
  /// Takes out of a prepared graph the work that reaches no result. It is for running, not saving.
  Leaner skip_unread_work(const Graph& prepared);
  /// Goes on from there to the forms that only a GPU's libraries want.
  Graph prepare_for_gpu(const Graph& graph);
  /// Turns a prepared graph into the primitives that fusion takes.
  Graph lower(const Graph& graph);

 private:
  bool is_disabled(std::string_view pass) const;
  void dump(const Graph& graph, std::string_view pass, double milliseconds);

  PipelineOptions options_;
  int dumps_ = 0;
};

}  // namespace supple
