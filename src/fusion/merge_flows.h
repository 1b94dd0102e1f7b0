// Making one kernel of two that walk the same elements, so that they share loads and results.
#pragma once

#include "fusion/dataflow.h"

namespace supple {

/// One flow that does the work of both, if their variables can be matched through a buffer that
/// both touch, and if all that `second` reads of what `first` stores is the element just stored.
/// It keeps all their stores.
std::optional<Dataflow> merge_flows(const Dataflow& first, const Dataflow& second);

}  // namespace supple
