// Memory on a GPU. All of this needs the GPU's context, and works on this thread's stream.
#pragma once

#include <map>

#include "kernels/cuda/driver.h"
#include "supple/gpu.h"

namespace supple::cuda {

Handle current_stream();

/// Whether the stream's work is being recorded in a CUDA graph, and not run. It needs no GPU.
bool is_capturing();
/// Throws if it is. `need` is what a graph's replay could not do.
void refuse_capture(std::string_view need);

/// From the caller's allocator, if it gave one. It may be dropped once its last use is queued.
Owned allocate(const Gpu& gpu, int64_t bytes);
Tensor empty(const Gpu& gpu, DType dtype, const Dims& shape);

/// Queues a row-major copy of a tensor that is in host memory.
void upload(const Tensor& tensor, void* destination);

/// The copies of constants, which outlast any stream. Threads may use it at once.
class Weights {
 public:
  /// The copy is complete when this returns, so that any stream may read it.
  void* copy_of(const Tensor& constant, const Gpu& gpu);

 private:
  std::mutex mutex_;
  /// By address and length. The original is kept, so that no other takes its address.
  std::map<std::pair<const void*, int64_t>, std::pair<Tensor, Owned>> copies_;
};

}  // namespace supple::cuda
