// Views of a matrix.
#pragma once

#include "supple/tensor.h"

namespace supple {

/// Its rows as columns, in the same memory.
inline Tensor turned(const Tensor& matrix) {
  return matrix.view({matrix.shape()[1], matrix.shape()[0]},
                     {matrix.strides()[1], matrix.strides()[0]});
}

}  // namespace supple
