// What convolution and attention share of cuDNN.
#pragma once

#include "kernels/cuda/queue.h"

namespace supple::cuda {

/// The use of a GPU's one handle, on the queue's stream. Only one thread has it at a time.
class DnnSession {
 public:
  explicit DnnSession(const Queue& queue)
      : shared_(state_of<Shared>(queue.gpu())), lock_(shared_.mutex) {
    dnn().cudnnSetStream(shared_.handle, queue.stream());
  }

  [[nodiscard]] Handle handle() const { return shared_.handle; }

 private:
  struct Shared {
    Shared() { dnn().cudnnCreate(&handle); }

    std::mutex mutex;
    Handle handle = nullptr;
  };

  Shared& shared_;
  std::lock_guard<std::mutex> lock_;
};

/// cuDNN's kernels read this many bytes at once.
inline constexpr int64_t dnn_alignment = 16;

inline int dnn_type(DType dtype) {
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  SUPPLE_ASSERT(is_half(dtype));
  return dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

}  // namespace supple::cuda
