// Joining tensors along their first axis.
#pragma once

#include "supple/tensor.h"

namespace supple {

/// Throws unless all the pieces, of which there is at least one, agree on their other axes.
Tensor join_rows(std::span<const Tensor> pieces);

}  // namespace supple
