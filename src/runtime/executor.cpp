#include "runtime/executor.h"

#include <functional>
#include <utility>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/bind.h"
#include "runtime/gpu_plan_runner.h"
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

void Executor::release_memory() const {
  std::unique_ptr<Workspace> idle;
  if (const std::lock_guard lock(mutex_); idle_) idle = std::move(idle_);
  while (idle) idle = std::move(idle->next);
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

Dims Executor::Call::output_shape(size_t position) const {
  return workspace_->frame.dims(executor_.plan_.outputs[position].shape);
}

Executor::Call::Layout Executor::Call::lay_out(std::span<const Tensor> inputs) {
  const Plan& plan = executor_.plan_;
  const Frame& frame = workspace_->frame;
  Layout layout{scratch_bytes(plan, frame)};
  layout.arena_start = checked_mul(layout.scratch_each, executor_.threads_);
  layout.end = layout.staging_start =
      checked_add(layout.arena_start, lay_out_arena(plan, frame.values, workspace_->offsets));
  for (const Tensor& input : inputs) layout.end = checked_add(layout.end, staged_bytes(input));
  return layout;
}

int64_t Executor::Call::workspace_bytes(std::span<const Tensor> inputs) {
  return lay_out(inputs).end;
}

void Executor::Call::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  if (executor_.gpu_)
    return executor_.gpu_->run(workspace_->frame, workspace_->offsets, inputs, outputs);
  const std::vector<Port>& ports = executor_.plan_.outputs;
  for (size_t i = 0; i < ports.size(); ++i)
    outputs[i] = Tensor::empty(ports[i].info.dtype, output_shape(i));
  run_into(inputs, outputs);
}

void Executor::Call::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Plan& plan = executor_.plan_;
  Workspace& workspace = *workspace_;
  Frame& frame = workspace.frame;
  const auto [scratch, arena_start, staging_start, total] = lay_out(inputs);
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
      case Buffer::Home::output: frame.buffers[id] = outputs[position].data();
    }
  }
  run_steps(plan, executor_.code_, frame,
            {microkernels_for(plan.target.isa), executor_.threads_, memory, scratch});
}

}  // namespace supple
