#include "runtime/gpu_steps.h"

#include <algorithm>

#include "base/number.h"
#include "kernels/cuda/faults.h"
#include "runtime/step_timer.h"

namespace supple::cuda {
namespace {

class GpuStepRunner {
 public:
  GpuStepRunner(Frame& frame, Queue& queue) : frame_(frame), queue_(queue), faults_(queue) {}

  void run(const Plan& plan) {
    const auto enqueue = [&](const Step& step) {
      for (const Part& part : step.parts) {
        if (value(part.extent) != 0) std::visit(*this, part.work);
      }
    };
    if (StepTimer* timer = StepTimer::current()) {
      driver().cuStreamSynchronize(queue_.stream());
      timer->time(plan, frame_.values, [&](const Step& step) {
        enqueue(step);
        driver().cuStreamSynchronize(queue_.stream());
      });
    } else {
      std::ranges::for_each(plan.steps, enqueue);
    }
    faults_.throw_if_failed(frame_.values);
  }

  void operator()(const KernelWork& work) {
    faults_.watch(work.failures, [&](void* fault, int64_t site) {
      std::vector<void*>& arguments = frame_.kernel_buffers;
      arguments.clear();
      for (const BufferId buffer : work.buffers)
        arguments.push_back(static_cast<void*>(&frame_.buffers[buffer]));
      for (const Slot size : work.sizes) arguments.push_back(&frame_.values[size]);
      arguments.insert(arguments.end(), {static_cast<void*>(&fault), &site});
      queue_.launch_with(work.code, launch_shape(work.grid, value(work.rows), value(work.columns)),
                         arguments.data());
    });
  }

  void operator()(const LibraryCall& call) {
    call.kernel->on_gpu(Invocation(call.arguments, frame_.values, frame_.buffers), queue_, faults_);
  }

  void operator()(const SizeWork& work) {
    if (work.is_read)
      upload(Tensor::borrow(DType::i64, {}, &frame_.values[work.size]),
             frame_.buffers[work.result]);
  }

 private:
  [[nodiscard]] int64_t value(Slot slot) const { return frame_.values[slot]; }

  Frame& frame_;
  Queue& queue_;
  FaultWatch faults_;
};

}  // namespace

void run_steps(const Plan& plan, Frame& frame, Queue& queue) {
  GpuStepRunner(frame, queue).run(plan);
}

}  // namespace supple::cuda
