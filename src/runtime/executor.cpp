#include "runtime/executor.h"

#include <functional>
#include <utility>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/bind.h"
#include "runtime/cuda/plan_runner.h"
#include "runtime/steps.h"

namespace supple {

struct Executor::Workspace {
  explicit Workspace(const Plan& plan) : frame(plan), offsets(plan.arena.size()) {}

  std::byte* reserve(int64_t bytes) {
    if (!memory || bytes > capacity) {
      memory.reset();
      // Pages cost nothing until touched, and the slack spares a growing stream of shapes.
      capacity = checked_add(bytes, bytes / 4);
      memory = allocate_pages(capacity);
    }
    return memory.get();
  }

  Frame frame;
  std::vector<int64_t> offsets;
  std::shared_ptr<std::byte> memory;
  int64_t capacity = 0;
  std::vector<Tensor> spare_tensors;
  std::unique_ptr<Workspace> next;
};

namespace {

/// Kernels read dense inputs, so any other is copied into the workspace first.
int64_t staged_bytes(const Tensor& input) {
  return input.is_dense() ? 0 : aligned_size(input.byte_count());
}

}  // namespace

Executor::Executor(Plan plan, std::vector<std::string> images, const Machine& machine)
    : plan_(std::move(plan)), images_(std::move(images)), threads_(machine.threads) {
  if (plan_.target.is_gpu()) {
    gpu_ = std::make_unique<cuda::PlanRunner>(plan_, images_, machine);
  } else {
    code_ = ExecutableCode(images_);
  }
}

Executor::~Executor() = default;

bool Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  Call call(*this);
  if (!call.bind(inputs, misfit)) return false;
  call.run(inputs, outputs);
  return true;
}

Executor::Call::Call(const Executor& executor) : executor_(executor) {
  if (const std::lock_guard lock(executor.mutex_); executor.idle_) {
    workspace_ = std::move(executor.idle_);
    executor.idle_ = std::move(workspace_->next);
  }
  if (!workspace_) workspace_ = std::make_unique<Workspace>(executor.plan_);
}

Executor::Call::~Call() {
  const std::lock_guard lock(executor_.mutex_);
  workspace_->next = std::move(executor_.idle_);
  executor_.idle_ = std::move(workspace_);
}

bool Executor::Call::bind(std::span<const Tensor> inputs, Misfit misfit) {
  if (try_bind_sizes(executor_.plan_, inputs, workspace_->frame.values)) return true;
  if (misfit == Misfit::raise) bind_sizes(executor_.plan_, inputs, workspace_->frame.values);
  return false;
}

std::span<const int64_t> Executor::Call::values() const { return workspace_->frame.values; }

std::vector<Tensor>& Executor::Call::spare_tensors() { return workspace_->spare_tensors; }

void Executor::Call::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Plan& plan = executor_.plan_;
  const int threads = executor_.threads_;
  Workspace& workspace = *workspace_;
  Frame& frame = workspace.frame;
  if (executor_.gpu_) return executor_.gpu_->run(frame, workspace.offsets, inputs, outputs);

  const int64_t scratch = scratch_bytes(plan, frame);
  const int64_t arena_start = checked_mul(scratch, threads);
  const int64_t staging_start =
      checked_add(arena_start, lay_out_arena(plan, frame.values, workspace.offsets));
  int64_t total = staging_start;
  for (const Tensor& input : inputs) total = checked_add(total, staged_bytes(input));
  std::byte* memory = workspace.reserve(total);

  for (size_t position = 0; position < plan.arena.size(); ++position) {
    frame.buffers[plan.arena[position].buffer] = memory + arena_start + workspace.offsets[position];
  }
  std::byte* staging = memory + staging_start;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const size_t position = plan.buffers[id].position;
    switch (plan.buffers[id].home) {
      case Buffer::Home::arena: break;
      case Buffer::Home::constant: frame.buffers[id] = plan.constants[position].data(); break;
      case Buffer::Home::input:
        frame.buffers[id] = inputs[position].data();
        if (const int64_t bytes = staged_bytes(inputs[position]); bytes > 0) {
          inputs[position].copy_to(staging);
          frame.buffers[id] = std::exchange(staging, staging + bytes);
          ++counters().kernels_launched;
        }
        break;
      case Buffer::Home::output:
        outputs[position] = Tensor::empty(plan.outputs[position].info.dtype,
                                          frame.dims(plan.outputs[position].shape));
        frame.buffers[id] = outputs[position].data();
    }
  }
  run_steps(plan, executor_.code_, frame,
            {microkernels_for(plan.target.isa), threads, memory, scratch});
}

}  // namespace supple
