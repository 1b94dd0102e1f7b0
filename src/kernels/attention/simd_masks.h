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

inline bool is_moderate(MatrixView<void> matrix, DType dtype, int64_t rows, int64_t columns) {
  const auto all_pass = [&]<class Element>(const Element* data, auto test) {
    for (int64_t row = 0; row < rows; ++row) {
      if (!holds_for_all(data + row * matrix.row_stride, matrix.column_stride, columns, test))
        return false;
    }
    return true;
  };
  if (dtype == DType::f32) {
    return all_pass(static_cast<const float*>(matrix.data),
                    [](float x) { return __builtin_fabsf(x) < moderate; });
  }
  // Without their signs, floats are in the order of their bits. Every finite f16 is moderate.
  const int limit = dtype == DType::f16 ? 0x7c00 : __builtin_bit_cast(int, moderate) >> 16;
  return all_pass(static_cast<const std::uint16_t*>(matrix.data),
                  [=](std::uint16_t bits) { return (bits & 0x7fff) < limit; });
}

class MaskRow {
 public:
  MaskRow(const Masks& masks, int64_t row) : masks_(masks), row_(row) {}

  /// Whether no key from `begin` to `end` has any weight. It may miss that several masks do that
  /// between them.
  [[nodiscard]] bool is_shut(int64_t begin, int64_t end) const {
    const auto all = [&](const auto& mask, auto test) {
      return mask.data != nullptr &&
             holds_for_all(&at(mask, begin), mask.column_stride, end - begin, test);
    };
    // A huge bias or a NaN would undo what another mask adds.
    const auto is_tame = [&](const MatrixView<float>& bias) {
      return bias.data == nullptr || all(bias, [](float x) { return x < moderate; });
    };
    const auto is_dropped = [](std::uint8_t kept) { return kept == 0; };
    const auto is_low = [](float bias) { return bias <= shutting; };
    const auto& [first, second] = masks_.biases;
    if (all(masks_.keeps[0], is_dropped) || all(masks_.keeps[1], is_dropped))
      return !masks_.options.adds_fill || (is_tame(first) && is_tame(second));
    return (all(first, is_low) && is_tame(second)) || (all(second, is_low) && is_tame(first));
  }

  [[nodiscard]] bool is_open(int64_t column) const {
    bool passes = true;
    for (int i = 0; i < 2; ++i) {
      passes &= masks_.keeps[i].data == nullptr || at(masks_.keeps[i], column) != 0;
      passes &= masks_.biases[i].data == nullptr || at(masks_.biases[i], column) > opening;
    }
    return passes;
  }

 private:
  template <class Element>
  [[nodiscard]] const Element& at(const MatrixView<Element>& mask, int64_t column) const {
    return mask.data[row_ * mask.row_stride + column * mask.column_stride];
  }

  const Masks& masks_;
  int64_t row_;
};

inline KeyRange open_keys(const Masks& masks, int64_t rows, int64_t columns) {
  constexpr int64_t grain = 16;
  const bool has_keep = masks.keeps[0].data != nullptr || masks.keeps[1].data != nullptr;
  const bool fill_shuts = !has_keep || masks.options.fill <= shutting;
  if (!fill_shuts || !(__builtin_fabsf(masks.options.scale) < moderate)) return {0, columns};
  if ((masks.biases[0].row_stride | masks.biases[1].row_stride | masks.keeps[0].row_stride |
       masks.keeps[1].row_stride) == 0)
    rows = 1;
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
