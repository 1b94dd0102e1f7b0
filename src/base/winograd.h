// The interpolation points of Winograd's 3x3 convolution, on which the transforms of the filters,
// the inputs and the outputs must agree.
//
// A tile of 2 x 2 outputs uses 0, +-1 and infinity, in that order. One of 4 x 4 uses 0, +-near,
// +-far and infinity, which lose fewer bits than the textbook's 1 and 2 do.
#pragma once

namespace supple::winograd {

inline constexpr float near = 0.625F;
inline constexpr float far = 1.5F;

/// For each point, what each of three taps is multiplied by: the powers of the point, over the
/// product of its distances to the other finite points.
template <int Side>
struct TapFactors {
  constexpr TapFactors() {
    const double points[5] = {0, Side == 6 ? near : 1, Side == 6 ? -near : -1, far, -far};
    for (int i = 0; i < Side - 1; ++i) {
      double distances = 1;
      for (int j = 0; j < Side - 1; ++j) distances *= j == i ? 1 : points[i] - points[j];
      at[i][0] = 1 / distances;
      at[i][1] = points[i] / distances;
      at[i][2] = points[i] * points[i] / distances;
    }
    at[Side - 1][2] = 1;
  }

  double at[Side][3] = {};
};

}  // namespace supple::winograd
