// The interpolation points of Winograd's 3x3 convolution, on which the transforms of the filters,
// the inputs and the outputs must agree.
//
// A tile of 2 x 2 outputs uses 0, +-1 and infinity, in that order. One of 4 x 4 uses 0, +-near,
// +-far and infinity, which lose fewer bits than the textbook's 1 and 2 do.
#pragma once

namespace supple::winograd {

inline constexpr float near = 0.625F;
inline constexpr float far = 1.5F;

}  // namespace supple::winograd
