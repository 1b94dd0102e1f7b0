// The formats in which a product's weights are packed. A file in `formats/` has each one's kernels.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "supple/dtype.h"

namespace supple {

/// Weights lie as [panel, word, column of the panel, term of the word]: see `base/panels.h`.
struct WeightFormat {
  std::string_view name;  ///< Files hold it.
  DType dtype;
  /// The neighbouring terms of a column that lie together, since one instruction sums them.
  std::int64_t word_terms;
};

inline constexpr WeightFormat f32_weights{"f32", DType::f32, 1};
inline constexpr WeightFormat f16_weights{"f16", DType::f16, 1};
inline constexpr WeightFormat bf16_weights{"bf16", DType::bf16, 2};
inline constexpr WeightFormat int8_weights{"int8", DType::i8, 4};
/// Each byte has two codes, so the rows of the matrix are half its terms: see `matmul_blocks`.
inline constexpr WeightFormat int4_weights{"int4", DType::u8, 4};

inline constexpr std::array weight_formats = {&f32_weights, &f16_weights, &bf16_weights,
                                              &int8_weights, &int4_weights};

/// The format that holds this dtype as it is; null if there is none.
constexpr const WeightFormat* format_holding(DType dtype) {
  for (const WeightFormat* format : weight_formats) {
    if (format->dtype == dtype) return format;
  }
  return nullptr;
}

}  // namespace supple
