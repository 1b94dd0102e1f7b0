// Calling generated kernels, and reporting what goes wrong in them.
#pragma once

#include <mutex>
#include <optional>

#include "runtime/steps.h"

namespace supple {

/// The most buffers in an epilogue that reads its product from another address than its buffer's.
inline constexpr size_t max_moved_buffers = 32;

/// Serves the kernels of one step. Threads may use it at once.
class Launcher {
 public:
  Launcher(const ExecutableCode& code, Frame& frame) : code_(code), frame_(frame) {}

  /// Puts the kernel's arguments in place, ahead of any call.
  void prepare(const KernelWork& kernel) const;
  /// Returns false if the kernel failed.
  bool call(const KernelWork& kernel, const KernelRange& range) const;
  /// The same with one of its buffers at another address. It has at most `max_moved_buffers`.
  bool call(const KernelWork& kernel, const KernelRange& range, BufferId moved,
            void* address) const;
  /// Reports the fault that is first in the step's order, whichever thread met it first.
  void throw_if_failed() const;

 private:
  struct Fault {
    size_t kernel = 0;  ///< By the place of its arguments, which are in order.
    int64_t row = 0;
    int64_t column = 0;
    int64_t value = 0;
    const KernelFailure* failure = nullptr;

    auto operator<=>(const Fault&) const = default;
  };

  bool call_once(const KernelWork& kernel, KernelRange range, void* const* buffers) const;

  const ExecutableCode& code_;
  Frame& frame_;
  mutable std::mutex mutex_;
  mutable std::optional<Fault> first_fault_;
};

}  // namespace supple
