// A plan on a GPU: its code and weights there, and the buffers of each call.
#pragma once

#include "kernels/cuda/queue.h"
#include "runtime/machine.h"
#include "runtime/steps.h"

namespace supple::cuda {

/// Any number of threads may call `run` at once. It keeps no memory of a call's, so calls on
/// different streams do not meet.
class PlanRunner {
 public:
  /// The plan and the images must outlive it. The first call loads them.
  PlanRunner(const Plan& plan, std::span<const std::string> images, const Machine& machine);
  PlanRunner(const PlanRunner&) = delete;
  PlanRunner& operator=(const PlanRunner&) = delete;
  ~PlanRunner();

  /// Inputs may be anywhere. An output that is just a size is in host memory, so that reading it
  /// waits for nothing. `offsets` is room for the arena's layout.
  void run(Frame& frame, std::span<int64_t> offsets, std::span<const Tensor> inputs,
           std::span<Tensor> outputs);

 private:
  void load(const Gpu& gpu);

  const Plan& plan_;
  std::span<const std::string> images_;
  Device device_;
  std::shared_ptr<Weights> weights_;
  std::vector<const SizeWork*> sizes_;  ///< By buffer: the step that fills it, if it is a size.

  std::mutex mutex_;
  std::atomic<bool> is_loaded_ = false;
  std::vector<Handle> modules_;
  std::vector<Handle> functions_;
  std::vector<void*> constants_;
};

}  // namespace supple::cuda
