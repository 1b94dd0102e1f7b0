// Finding the keys that attention can leave out.
//
// With moderate operands a scaled product is below 1e24 in size. So a score that is masked with
// -1e30 or less has a weight of exactly 0, in any row that also has a score masked with more than
// -1e20.
#pragma once

#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

inline constexpr float moderate = 1e6F;
inline constexpr float shutting = -1e30F;
inline constexpr float opening = -1e20F;

/// Whether `test` holds for each element. It has no early exit, so that it can be vectorised.
template <class Element, class Test>
HWY_INLINE bool holds_for_all(const Element* data, int64_t step, int64_t count, Test test) {
  int failed = 0;
  if (step == 1) {
    for (int64_t i = 0; i < count; ++i) failed |= static_cast<int>(!test(data[i]));
  } else {
    for (int64_t i = 0; i < count; ++i) failed |= static_cast<int>(!test(data[i * step]));
  }
  return failed == 0;
}

inline bool is_moderate(MatrixView<float> matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    if (!holds_for_all(matrix.data + row * matrix.row_stride, matrix.column_stride, columns,
                       [](float x) { return __builtin_fabsf(x) < moderate; }))
      return false;
  }
  return true;
}

class MaskRow {
 public:
  MaskRow(const Masks& masks, int64_t row)
      : masks_(masks),
        bias_(masks.bias.data + row * masks.bias.row_stride),
        keep_(masks.keep.data + row * masks.keep.row_stride) {}

  [[nodiscard]] bool is_shut(int64_t begin, int64_t end) const {
    const int64_t keep_step = masks_.keep.column_stride;
    const int64_t bias_step = masks_.bias.column_stride;
    return (keep_ != nullptr && holds_for_all(keep_ + begin * keep_step, keep_step, end - begin,
                                              [](std::uint8_t kept) { return kept == 0; })) ||
           (bias_ != nullptr && holds_for_all(bias_ + begin * bias_step, bias_step, end - begin,
                                              [](float bias) { return bias <= shutting; }));
  }

  [[nodiscard]] bool is_open(int64_t column) const {
    return (keep_ == nullptr || keep_[column * masks_.keep.column_stride] != 0) &&
           (bias_ == nullptr || bias_[column * masks_.bias.column_stride] > opening);
  }

 private:
  const Masks& masks_;
  const float* bias_;
  const std::uint8_t* keep_;
};

inline KeyRange open_keys(const Masks& masks, int64_t rows, int64_t columns) {
  constexpr int64_t grain = 16;
  const bool fill_shuts = masks.keep.data == nullptr || masks.options.fill <= shutting;
  if (!fill_shuts || !(__builtin_fabsf(masks.options.scale) < moderate)) return {0, columns};
  if (masks.bias.row_stride == 0 && masks.keep.row_stride == 0) rows = 1;
  KeyRange range{columns, 0};
  // Under a causal mask the last row is the widest, which leaves one test for each of the others.
  for (int64_t row = rows - 1; row >= 0; --row) {
    const MaskRow mask(masks, row);
    int64_t first = 0;
    while (first < columns && mask.is_shut(first, least(first + grain, columns))) first += grain;
    range.begin = least(range.begin, first);
    while (first < columns && !mask.is_open(first)) ++first;
    if (first >= columns) return {0, columns};
    if (mask.is_shut(range.end, columns)) continue;
    range.end = columns;
    while (mask.is_shut((range.end - 1) / grain * grain, range.end))
      range.end = (range.end - 1) / grain * grain;
  }
  return range;
}

}  // namespace supple::HWY_NAMESPACE
