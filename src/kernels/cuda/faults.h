// Learning that a kernel met a bad index or a zero divisor, without a trap that would end the
// context.
#pragma once

#include "base/function_ref.h"
#include "kernels/arguments.h"
#include "kernels/cuda/queue.h"

namespace supple::cuda {

/// Serves one call. It costs nothing unless one of its kernels can fail.
class FaultWatch {
 public:
  explicit FaultWatch(const Queue& queue);
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;
  ~FaultWatch();

  /// Calls `launch` with the `Fault` and the number of the first failure, as a kernel takes them.
  /// Nobody is there to raise when a CUDA graph is replayed, so a captured kernel gets no `Fault`.
  void watch(std::span<const KernelFailure> failures,
             FunctionRef<void(void* fault, int64_t site)> launch);
  /// Waits for the last kernel that was watched, and not for those after it.
  void throw_if_failed(std::span<const int64_t> values);

 private:
  struct Mailbox;
  struct Spares;

  const Queue& queue_;
  std::unique_ptr<Mailbox> mailbox_;
};

}  // namespace supple::cuda
