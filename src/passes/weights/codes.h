// Quantised values as the integer kernels want them.
#pragma once

#include <optional>

#include "ops/quantize.h"

namespace supple {

/// (codes - zero) * scale. The scale and the zero point have the codes' rank, or are absent.
struct Coded {
  Value codes;  ///< u8 or i8.
  Value scale;
  Value zero;
  ops::Blocks blocks;
  bool allows_rounding = false;  ///< Of what it is multiplied with.

  /// Whether one scale and one zero point serve all of that axis.
  [[nodiscard]] bool is_uniform_along(int64_t axis) const;
  /// The same numbers with codes of this dtype.
  [[nodiscard]] Coded shifted_to(DType dtype) const;
  [[nodiscard]] Coded permuted(const Axes& order) const;
};

/// The `dequantize` of 8 bits or fewer that `value` is, or widens, or is a view of.
std::optional<Coded> coded_form(Value value);

/// The value of a small expression of constants, 4-bit codes among them. It has any strides.
std::optional<Tensor> known_codes(Value value);

/// The sums of the columns of an i8 matrix, as i32.
Tensor column_sums(const Tensor& matrix);

/// A matrix of 4-bit codes in the order of `matmul_blocks`, and back.
Tensor pair_rows(const Tensor& codes);
Tensor unpair_rows(const Tensor& bytes, int64_t rows);

}  // namespace supple
