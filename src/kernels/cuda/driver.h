// The GPUs, and their contexts. Supple shares each one's primary context with PyTorch.
#pragma once

#include <atomic>
#include <mutex>

#include "kernels/cuda/abi.h"
#include "supple/device.h"

namespace supple::cuda {

inline constexpr int max_gpus = 256;

struct Gpu {
  Device device;
  int capability = 0;
  int number = 0;  ///< The driver's `CUdevice`.
  Handle context = nullptr;
};

/// Throws if there is no such GPU. It lasts as long as the process.
const Gpu& gpu_of(Device device);

/// Makes the GPU's context this thread's for as long as it lives.
class ScopedContext {
 public:
  explicit ScopedContext(const Gpu& gpu);
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext();

 private:
  bool is_pushed_ = false;
};

/// For destructors: runs `release` in the GPU's context, unless the driver has already shut down.
template <class Release>
void release_on(const Gpu& gpu, Release release) {
  if (driver().cuCtxPushCurrent_v2.unchecked(gpu.context) != 0) return;
  release();
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2.unchecked(&popped);
}

/// The one `State` that goes with a GPU. It is made on first use, in that GPU's context, and is
/// never destroyed, as the libraries may be gone by then.
template <class State>
State& state_of(const Gpu& gpu) {
  static std::array<std::atomic<State*>, max_gpus> states;
  static std::mutex mutex;
  std::atomic<State*>& state = states.at(gpu.device.ordinal);
  if (state == nullptr) {
    const std::lock_guard lock(mutex);
    if (state == nullptr) state = new State();
  }
  return *state;
}

}  // namespace supple::cuda
