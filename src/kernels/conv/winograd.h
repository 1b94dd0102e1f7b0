// 3x3 convolutions by Winograd's method, which takes a quarter to a half of the products.
//
// The filters at Winograd's points are the fourth operand. Without it, the attribute `transforms`
// has them worked out from the packed filters as they are needed, so that those stay in 16 bits.
#pragma once

#include "kernels/conv/convolution.h"

namespace supple {

/// What each thread needs; 0 if the method would not be used.
int64_t winograd_scratch_bytes(const Convolution& job, const Cpu& cpu);

/// Returns false if the job must be done directly: because that is quicker, which does not depend
/// on the thread count, or because a result is not finite. The method spreads an infinity or a NaN
/// over a whole tile.
bool try_winograd(const Convolution& job, const Workers& workers);

}  // namespace supple
