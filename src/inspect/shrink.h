// Finding the first op whose compiled result differs from the interpreter's, and a small graph that
// shows it.
#pragma once

#include "inspect/recording.h"
#include "supple/options.h"

namespace supple::inspect {

struct Finding {
  const Node* node = nullptr;  ///< In the recording's graph.
  std::string fault;           ///< What is wrong with its result.
  Example reproducer;
  /// The optional passes without any one of which the reproducer is right.
  std::vector<std::string> passes;
};

/// Bisects for the shortest start of the graph that goes wrong when compiled, and then gives the
/// ops at its end their operands from the recording, for as long as it still goes wrong. Each try
/// is compiled whole, so a fault that needs a fusion is kept. Gives nothing if the whole graph is
/// right when it is compiled afresh. `tolerance` is as `compare` has it.
std::optional<Finding> shrink(const Recording& recording, const Options& options,
                              std::optional<double> tolerance);

}  // namespace supple::inspect
