// Weights of f32 that 16 bits hold with no loss, as they do a checkpoint that was saved in 16.
#pragma once

#include "supple/tensor.h"

namespace supple {

/// Whether the dtype holds each number of an f32 matrix.
bool fits_f16(const Tensor& matrix);
bool fits_bf16(const Tensor& matrix);

/// The matrix in a dtype that does. It may be a view.
Tensor exact_halves(const Tensor& matrix, DType dtype);

}  // namespace supple
