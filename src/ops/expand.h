// What each composite means, in primitives.
#pragma once

#include "ir/graph.h"

namespace supple::ops {

/// Adds the primitives that compute a composite node's results, and returns them. A 16-bit float
/// is widened once on the way in and rounded once on the way out, as eager PyTorch does.
Values expand(const Node& node);

/// Softmax in primitives, in the dtype of `x`.
Value expand_softmax(Value x, int64_t axis);

}  // namespace supple::ops
