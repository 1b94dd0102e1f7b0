// 3x3 convolutions by Winograd's method, which takes a quarter to a half of the products.
#pragma once

#include "kernels/conv/convolution.h"

namespace supple {

/// The scratch bytes that each thread needs.
int64_t winograd_scratch_bytes(Isa isa, int64_t side, int64_t channels);

/// Whether the job has transformed filters, and enough pixels to make up for reading them. The
/// answer does not depend on the thread count.
bool prefers_winograd(const Convolution& job, const Microkernels& microkernels);

/// As `run_convolution`. Returns false if a result is not finite: the method spreads an infinity or
/// a NaN over a whole tile, so the job must then be done directly.
bool try_winograd(const Convolution& job, const Workers& workers,
                  FunctionRef<void(KernelRange)> finish);

}  // namespace supple
