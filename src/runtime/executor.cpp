#include "runtime/executor.h"

#include <functional>
#include <utility>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/bind.h"
#include "runtime/gpu_plan_runner.h"
#include "runtime/recycler.h"
#include "runtime/room.h"
#include "runtime/workspace.h"

namespace supple {

/// What a call works out. They are kept for the next one.
struct Executor::Tables {
  explicit Tables(const Plan& plan) : frame(plan), offsets(plan.arena.size()) {}

  Frame frame;
  std::vector<int64_t> offsets;
  std::vector<Tensor> spare_tensors;
  std::optional<Workspace> workspace;  ///< Only during a call, as is its size.
  int64_t workspace_bytes = 0;
  std::unique_ptr<Tables> next;
};

namespace {

/// Kernels read dense inputs, so any other is copied into the workspace first.
int64_t staged_bytes(const Tensor& input) {
  return input.is_dense() ? 0 : aligned_size(input.byte_count());
}

}  // namespace

Executor::Executor(Plan plan, std::vector<std::string> images, const Machine& machine)
    : plan_(std::move(plan)),
      images_(std::move(images)),
      threads_(machine.threads),
      cpu_{microkernels_for(plan_.target.isa), machine.features} {
  if (plan_.target.is_gpu()) {
    gpu_ = std::make_unique<cuda::PlanRunner>(plan_, images_, machine);
  } else {
    code_ = ExecutableCode(images_);
  }
}

Executor::~Executor() { Workspace::release(this); }

bool Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  Run call(*this);
  if (!call.bind(inputs, misfit)) return false;
  call.run(inputs, outputs);
  return true;
}

Executor::Run::Run(const Executor& executor) : executor_(executor) {
  if (const std::lock_guard lock(executor.mutex_); executor.idle_) {
    tables_ = std::move(executor.idle_);
    executor.idle_ = std::move(tables_->next);
  }
  if (!tables_) tables_ = std::make_unique<Tables>(executor.plan_);
}

Executor::Run::~Run() {
  tables_->workspace.reset();
  tables_->spare_tensors.clear();
  const std::lock_guard lock(executor_.mutex_);
  tables_->next = std::move(executor_.idle_);
  executor_.idle_ = std::move(tables_);
}

bool Executor::Run::bind(std::span<const Tensor> inputs, Misfit misfit) {
  if (try_bind_sizes(executor_.plan_, inputs, tables_->frame.values)) return true;
  if (misfit == Misfit::raise) bind_sizes(executor_.plan_, inputs, tables_->frame.values);
  return false;
}

std::span<const int64_t> Executor::Run::values() const { return tables_->frame.values; }

std::vector<Tensor>& Executor::Run::spare_tensors() { return tables_->spare_tensors; }

Dims Executor::Run::output_shape(size_t position) const {
  return tables_->frame.dims(executor_.plan_.outputs[position].shape);
}

Executor::Run::Layout Executor::Run::lay_out(std::span<const Tensor> inputs) {
  const Plan& plan = executor_.plan_;
  const Frame& frame = tables_->frame;
  Layout layout{scratch_bytes(plan, frame, executor_.cpu_, executor_.threads_)};
  layout.arena_start = checked_mul(layout.scratch.total(), executor_.threads_);
  layout.end = layout.staging_start =
      checked_add(layout.arena_start, lay_out_arena(plan, frame.values, tables_->offsets));
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.home == Buffer::Home::input)
      layout.end = checked_add(layout.end, staged_bytes(inputs[buffer.position]));
  }
  return layout;
}

int64_t Executor::Run::workspace_bytes(std::span<const Tensor> inputs) {
  return lay_out(inputs).end;
}

void Executor::Run::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  if (executor_.gpu_) return executor_.gpu_->run(tables_->frame, tables_->offsets, inputs, outputs);
  const std::vector<Port>& ports = executor_.plan_.outputs;
  std::span<const Growth> growths = executor_.plan_.growths;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Growth* growth = !growths.empty() && growths[0].output == i ? growths.data() : nullptr;
    if (growth != nullptr) growths = growths.subspan(1);
    outputs[i] = growth != nullptr && is_in_room(inputs[growth->input])
                     ? extend(inputs[growth->input], growth->axis, output_shape(i))
                     : Recycler::empty(ports[i].info.dtype, output_shape(i));
  }
  run_into(inputs, outputs);
}

void Executor::Run::start_growths(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Plan& plan = executor_.plan_;
  for (const auto& [input, output, axis, capacity] : plan.growths) {
    tables_->frame.values[capacity] = capacity_of(outputs[output], axis);
    if (outputs[output].data() != inputs[input].data())
      copy_head(inputs[input], outputs[output], axis, executor_.threads_);
  }
  // No stride can overflow, since the outputs exist.
  static_cast<void>(plan.sizes.run(tables_->frame.values));
}

void Executor::Run::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Plan& plan = executor_.plan_;
  Frame& frame = tables_->frame;
  if (!plan.growths.empty()) start_growths(inputs, outputs);
  const auto [scratch, arena_start, staging_start, total] = lay_out(inputs);
  if (!tables_->workspace || total > tables_->workspace_bytes)
    tables_->workspace.emplace(tables_->workspace_bytes = total, &executor_);
  std::byte* memory = tables_->workspace->data();

  for (size_t position = 0; position < plan.arena.size(); ++position) {
    frame.buffers[plan.arena[position].buffer] = memory + arena_start + tables_->offsets[position];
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
  run_steps(plan, executor_.code_, frame, executor_.cpu_, executor_.threads_, memory, scratch);
}

}  // namespace supple
