// What the kernels of attention share: how to read a call, and how a row's softmax ends.
#pragma once

#include <array>
#include <cmath>

#include "kernels/invocation.h"

namespace supple {

inline ScoreOptions score_options(const Invocation& call) {
  const auto real = [&](std::string_view name) { return static_cast<float>(call.attribute(name)); };
  return {real("scale"),
          real("cap"),
          real("fill"),
          real("adds_fill") != 0,
          real("zero_masked") != 0,
          real("zero_nan") != 0};
}

/// The masks of one head. Any of them may be absent.
struct HeadMasks {
  /// They are the operands from `first` on.
  HeadMasks(const Invocation& call, int64_t head, size_t first = 3)
      : biases{call.matrix(call.find(first), head), call.matrix(call.find(first + 2), head)},
        keeps{call.matrix(call.find(first + 1), head), call.matrix(call.find(first + 3), head)} {}

  /// Leaves out so many queries, and as many keys.
  void skip(int64_t positions) {
    for (Matrix& bias : biases) bias = bias.from(positions, positions);
    for (Matrix& keep : keeps) keep = keep.from(positions, positions);
  }

  [[nodiscard]] Masks from(int64_t row, int64_t key, const ScoreOptions& options) const {
    Masks masks{.options = options};
    for (size_t i = 0; i < 2; ++i) {
      masks.biases[i] = biases[i].from(row, key).as<float>();
      masks.keeps[i] = keeps[i].from(row, key).as<std::uint8_t>();
    }
    return masks;
  }

  std::array<Matrix, 2> biases;
  std::array<Matrix, 2> keeps;
};

/// What a row's weighted values are multiplied by, given the sum of its weights.
inline float softmax_factor(float sum, int64_t keys, const ScoreOptions& options) {
  const bool allows_no_weight = options.zero_masked || options.zero_nan || keys == 0;
  const bool is_dropped = sum == 0 ? allows_no_weight : options.zero_nan && std::isnan(sum);
  return is_dropped ? 1 : 1 / sum;
}

}  // namespace supple
