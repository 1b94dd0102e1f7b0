// Taking turns with cuDNN's handle.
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

}  // namespace supple::cuda
