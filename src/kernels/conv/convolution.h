// Threaded f32 convolutions, with channels last.
#pragma once

#include "base/function_ref.h"
#include "runtime/kernel_abi.h"
#include "kernels/matrices.h"
#include "sym/expr.h"

namespace supple {

/// The operands and attributes are those of the `convolve` op.
struct Convolution {
  Windows windows;  ///< Its channels are those of all the groups.
  int64_t images = 0;
  int64_t filter_count = 0;
  int64_t groups = 1;
  MatrixView<float> filters;
  bool is_packed = false;     ///< Whether `filters.data` is stored as [panel, depth, panel width].
  bool is_depthwise = false;  ///< Then the channels of the input and the filters are contiguous.
  Finish finish;
  /// The filters at Winograd's points, as [panel, point, channel, panel width], if there are any.
  const float* transformed = nullptr;
  int64_t tile_side = 0;    ///< The square root of the number of points.
  float* result = nullptr;  ///< Row-major: a row of filters for each pixel.

  [[nodiscard]] int64_t pixels() const {
    return images * windows.axes[0].output * windows.axes[1].output * windows.axes[2].output;
  }
  [[nodiscard]] int64_t taps() const {
    return windows.axes[0].size * windows.axes[1].size * windows.axes[2].size;
  }
  /// The products in each element of the result.
  [[nodiscard]] int64_t depth() const { return taps() * (windows.channels / groups); }
};

/// The scratch bytes that each thread needs, but for Winograd's method.
sym::Expr convolution_scratch_bytes(Isa isa, sym::Expr taps);

/// Calls `finish` on each block of the result while it is still in cache. It may compute a block
/// and finish it a second time. The result must not be empty.
void run_convolution(const Convolution& job, const Workers& workers,
                     FunctionRef<void(KernelRange)> finish);

/// Computes a block of the result on this thread alone, with the block's scratch. A depthwise
/// convolution's block has all the columns, and `ring_rows` is as in `Depthwise`.
void convolve_block(const Convolution& job, const Microkernels& kernels, const KernelRange& block,
                    int64_t ring_rows = 0);

/// How many of the workers' threads the job is worth.
int threads_for(const Convolution& job, const Workers& workers);

}  // namespace supple
