// NumPy's `.npy` files.
#pragma once

#include <filesystem>

#include "supple/tensor.h"

namespace supple::cli {

/// Reads either byte order and either memory order.
Tensor read_npy(const std::filesystem::path& path);
/// NumPy has no bf16, so that is written as f32, which holds it exactly.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
/// Undoes that, if `wanted` is bf16 and holds each element exactly. Any other tensor stays as it
/// is.
Tensor as_written(const Tensor& tensor, DType wanted);

}  // namespace supple::cli
