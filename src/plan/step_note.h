// What a step of a plan does, for people.
#pragma once

#include <string_view>
#include <vector>

#include "fusion/boundary.h"
#include "ir/graph.h"

namespace supple {

struct Chain;
class Storage;

/// It points into the graph that was planned.
struct StepNote {
  struct Write {
    Value value;
    Boundary reason;
  };

  size_t step = 0;  ///< Among the plan's.
  std::string_view kind;
  Value result;
  /// In the graph's order. The views that a library op takes as strides are not among them.
  std::vector<const Node*> nodes;
  Values reads;  ///< The stored values that come from outside the step.
  std::vector<Write> writes;
};

StepNote note_step(size_t step, const Chain& chain, const Storage& storage);

/// The node that the step is best known by: its last library op, or else its result.
const Node& leading_node(const StepNote& note);

/// Each op once, in order of first use, with a count if it repeats: "add x2, exp".
std::string op_tally(const StepNote& note);

}  // namespace supple
