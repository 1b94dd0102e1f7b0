// Weights that are joined side by side, read without making the joined copy.
#pragma once

#include <vector>

#include "ir/constant.h"

namespace supple {

using Pieces = std::vector<const Tensor*>;

/// The stored weights that a `cat` of matrices' columns joins, or else the one that `weight` is.
/// There are none unless all are constants of one dtype, and none is empty.
inline Pieces pieces_of(Value weight) {
  const bool is_joined =
      weight.op() == Op::cat && weight.rank() == 2 && weight.attributes().axis == 1;
  Pieces pieces;
  for (const Value piece : is_joined ? weight.node().operands : Values{weight}) {
    const Tensor* stored = stored_weight(piece);
    if (stored == nullptr || stored->element_count() == 0 || piece.dtype() != weight.dtype() ||
        (!pieces.empty() && stored->dtype() != pieces[0]->dtype()))
      return {};
    pieces.push_back(stored);
  }
  return pieces;
}

}  // namespace supple
