// Calling a program on an NVIDIA GPU: moving tensors, and choosing the stream and the allocator.
#pragma once

#include <memory>

#include "supple/tensor.h"

namespace supple {

/// `tensor` itself if it is on `device`, and otherwise a copy there. A copy from a GPU waits for
/// the stream.
Tensor to_device(const Tensor& tensor, Device device);

/// While it lives, this thread's work goes on `stream`, a `CUstream` or a `cudaStream_t`. Without
/// one, work goes on the default stream.
class ScopedStream {
 public:
  /// Gives memory on a GPU, aligned to 256 bytes. It may be released while work that uses it is
  /// still queued on the stream.
  using Allocator = std::shared_ptr<void> (*)(Device device, std::int64_t bytes);

  /// With no allocator, memory comes from the driver's pool, and the stream must outlive it.
  explicit ScopedStream(void* stream, Allocator allocator = nullptr);
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;
  ~ScopedStream();

 private:
  void* outer_stream_;
  Allocator outer_allocator_;
};

}  // namespace supple
