// The part of memory that a strided tensor lies in.
#pragma once

#include "supple/tensor.h"

namespace supple {

/// Offsets from the tensor's `data()`, in elements.
struct ElementSpan {
  std::int64_t begin = 0;  ///< Negative if a stride is.
  std::int64_t end = 1;
};

/// The tensor must have elements.
inline ElementSpan reach_of(const Tensor& tensor) {
  ElementSpan span;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

}  // namespace supple
