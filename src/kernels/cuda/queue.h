// Putting one call's kernels on the stream.
#pragma once

#include <span>

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/memory.h"

namespace supple::cuda {

struct LaunchShape {
  int64_t blocks = 1;
  int64_t x = 1;
  int64_t y = 1;
};

/// For a thread each.
LaunchShape launch_shape(int64_t threads);
/// `rows` and `columns` are as `KernelWork` in `runtime/plan.h` has them. It depends on them alone,
/// and so does the order of a reduction's terms.
LaunchShape launch_shape(const Grid& grid, int64_t rows, int64_t columns);

class Queue {
 public:
  /// Takes the plan's kernels.
  Queue(const Gpu& gpu, std::span<const Handle> functions) : gpu_(gpu), functions_(functions) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  /// Takes the address of each argument.
  void launch_with(size_t code, LaunchShape shape, void** arguments);
  /// The arguments must have exactly the types that the kernel takes.
  template <class... Arguments>
  void launch(size_t code, LaunchShape shape, Arguments... arguments) {
    std::array<void*, sizeof...(Arguments)> addresses = {static_cast<void*>(&arguments)...};
    launch_with(code, shape, addresses.data());
  }
  /// Counts a library's kernel.
  void note_launch() { ++launched_; }

  /// A row-major copy of a tensor on this GPU.
  Tensor clone(const Tensor& tensor);
  void fill_with_zeros(const Tensor& dense);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] Handle stream() const { return stream_; }

 private:
  const Gpu& gpu_;
  std::span<const Handle> functions_;
  Handle stream_ = current_stream();
  int64_t launched_ = 0;
};

inline bool is_aligned(const void* address, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace supple::cuda
