// The rarer elementwise ops in terms of the common ones, for formats that lack them.
#pragma once

#include "ir/graph.h"

namespace supple::ops {

bool has_formula(Op op);

/// The node's result, to within a few units in the last place of an f32. The formula for `fmod`
/// takes integers only.
Value by_formula(const Node& node);

}  // namespace supple::ops
