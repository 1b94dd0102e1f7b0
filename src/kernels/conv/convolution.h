// Convolutions on a CPU, with channels last.
//
// The operands are those of the `convolve` op, and then `convolve_bytes`'s padding. The sizes are
// each spatial axis's window size, stride, dilation and leading zeros.
#pragma once

#include "kernels/gemm/driver.h"

namespace supple {

/// The pixels whose windows are copied out at once.
inline constexpr int64_t max_block_pixels = gemm::max_rows;
/// A line of patches is a little longer than its contents, which spreads lines over the cache's
/// sets and leaves room for the end of a vector.
inline constexpr int64_t patch_bytes = (max_block_pixels + 24) * (gemm::depth_block + 16) * 4;

/// The windows of the call's first operand, for each pixel of `output`.
Windows windows_of(const Invocation& call, const Operand& output);
/// Copies out a part of the matrix that has each window as a row, in `patch_bytes` at most.
Matrix patches_of(const Windows& windows, const Microkernels& kernels, Patches patches);

struct Convolution {
  explicit Convolution(const Invocation& invocation);

  [[nodiscard]] int64_t pixels() const {
    return images * windows.axes[0].output * windows.axes[1].output * windows.axes[2].output;
  }
  [[nodiscard]] int64_t taps() const {
    return windows.axes[0].size * windows.axes[1].size * windows.axes[2].size;
  }
  /// The products in each element of the result.
  [[nodiscard]] int64_t depth() const { return taps() * (windows.channels / groups); }
  [[nodiscard]] int threads(const Workers& workers) const {
    return gemm::threads_for_products(1, pixels(), filter_count, depth(), workers);
  }

  const Invocation* call;
  Windows windows;  ///< Its channels are those of all the groups.
  int64_t images = 0;
  int64_t filter_count = 0;
  int64_t groups = 1;
  gemm::RightOperand filters;
  bool is_depthwise = false;  ///< Then the input and the filters are f32, with contiguous channels.
  Finish finish;
  float* result = nullptr;  ///< A row of filters for each pixel. It is null if that is transient.
};

/// Computes a block of the result and runs its epilogue, on this thread alone. With several groups,
/// the block has all the columns. `ring_rows` is as in `Depthwise`.
void convolve_block(const Convolution& job, const ResultBlock& block, const Workers& workers,
                    int thread, int64_t ring_rows = 0);
/// The scratch memory that it uses.
int64_t block_scratch_bytes(const Convolution& job, const Cpu& cpu);

/// `CpuKernel::try_bands`. The calls are a depthwise convolution in two dimensions, with one that
/// makes its input, a pointwise one that reads its result, or both. Only the last one's result is
/// written. Each thread keeps its bands of the others in its scratch, which stays in its own cache
/// from layer to layer.
bool try_convolution_bands(std::span<const Invocation> calls, const Workers& workers);
int64_t convolution_band_bytes(std::span<const Invocation> calls, const Cpu& cpu, int threads);

}  // namespace supple
