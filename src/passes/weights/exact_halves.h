// Weights of f32 that 16 bits hold with no loss, as they do a checkpoint that was saved in 16.
#pragma once

#include <optional>

#include "supple/tensor.h"

namespace supple {

/// Whether f16 holds each number of an f32 matrix.
bool fits_f16(const Tensor& matrix);
/// bf16 or f16, if that does.
std::optional<DType> exact_half_dtype(const Tensor& matrix);

/// The matrix in that dtype. It may be a view.
Tensor exact_halves(const Tensor& matrix, DType dtype);

}  // namespace supple
