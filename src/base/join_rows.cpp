#include "base/join_rows.h"

#include <algorithm>

#include "base/integers.h"

namespace supple {

Tensor join_rows(std::span<const Tensor> pieces) {
  Dims shape = pieces[0].shape();
  shape[0] = 0;
  for (const Tensor& piece : pieces) {
    if (!std::equal(shape.begin() + 1, shape.end(), piece.shape().begin() + 1, piece.shape().end()))
      fail("cannot join {} to {}", piece, pieces[0]);
    shape[0] = checked_add(shape[0], piece.shape()[0]);
  }
  Tensor whole = Tensor::empty(pieces[0].dtype(), shape);
  std::byte* next = whole.data();
  for (const Tensor& piece : pieces) {
    piece.copy_to(next);
    next += piece.byte_count();
  }
  return whole;
}

}  // namespace supple
