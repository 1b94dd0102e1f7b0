#include "base/coupling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace supple {

void couple_row(const float* chances, int64_t classes, float* probabilities, float* scratch) {
  constexpr int max_sweeps = 100;
  const float tolerance = 0.005F / static_cast<float>(classes);
  float* const p = probabilities;
  float* const slopes = scratch;  // Qp.
  const auto row = [&](int64_t i) { return scratch + (i + 1) * classes; };

  std::fill_n(scratch, coupling_scratch(classes), 0.0F);
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const float wins = *chances++;
      const float loses = 1 - wins;
      row(i)[i] += loses * loses;
      row(j)[j] += wins * wins;
      row(i)[j] = row(j)[i] = -wins * loses;
    }
  }
  std::fill_n(p, classes, 1 / static_cast<float>(classes));
  for (int sweep = 0; sweep < max_sweeps; ++sweep) {
    for (int64_t i = 0; i < classes; ++i)
      slopes[i] = std::inner_product(p, p + classes, row(i), 0.0F);
    float loss = std::inner_product(p, p + classes, slopes, 0.0F);
    const auto is_far = [&](float slope) { return std::abs(slope - loss) >= tolerance; };
    if (std::none_of(slopes, slopes + classes, is_far)) return;
    for (int64_t i = 0; i < classes; ++i) {
      const float step = (loss - slopes[i]) / row(i)[i];
      const float shrink = 1 / (1 + step);
      loss = (loss + step * (step * row(i)[i] + 2 * slopes[i])) * shrink * shrink;
      p[i] += step;
      for (int64_t j = 0; j < classes; ++j) {
        slopes[j] = (slopes[j] + step * row(i)[j]) * shrink;
        p[j] *= shrink;
      }
    }
  }
}

}  // namespace supple
