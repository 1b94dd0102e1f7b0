#include "runtime/executor.h"

#include <functional>
#include <utility>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/bind.h"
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
  std::unique_ptr<Workspace> next;
};

namespace {

/// Kernels read dense inputs, so any other is copied into the workspace first.
int64_t staged_bytes(const Tensor& input) {
  return input.is_dense()
             ? 0
             : checked_add(input.byte_count(), buffer_alignment - 1) & -buffer_alignment;
}

}  // namespace

Executor::Executor(Plan plan, ExecutableCode code, int threads)
    : plan_(std::move(plan)), code_(std::move(code)), threads_(threads) {}

Executor::~Executor() = default;

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  if (outputs.size() != plan_.outputs.size()) {
    fail("the program has {} outputs, but was given room for {}", plan_.outputs.size(),
         outputs.size());
  }
  const std::less<> before;
  if (before(inputs.data(), outputs.data() + outputs.size()) &&
      before(outputs.data(), inputs.data() + inputs.size())) {
    fail("the inputs and the slots for the outputs overlap");
  }
  const auto give_back = [this](Workspace* workspace) {
    const std::lock_guard lock(mutex_);
    workspace->next = std::move(idle_);
    idle_.reset(workspace);
  };
  std::unique_ptr<Workspace, decltype(give_back)> workspace(nullptr, give_back);
  if (const std::lock_guard lock(mutex_); idle_) {
    workspace.reset(idle_.release());
    idle_ = std::move(workspace->next);
  }
  if (!workspace) workspace.reset(new Workspace(plan_));
  run_in(*workspace, inputs, outputs);
}

void Executor::run_in(Workspace& workspace, std::span<const Tensor> inputs,
                      std::span<Tensor> outputs) const {
  Frame& frame = workspace.frame;
  bind_sizes(plan_, inputs, frame.values);

  const int64_t scratch = scratch_bytes(plan_, frame);
  const int64_t arena_start = checked_mul(scratch, threads_);
  const int64_t staging_start =
      checked_add(arena_start, lay_out_arena(plan_, frame.values, workspace.offsets));
  int64_t total = staging_start;
  for (const Tensor& input : inputs) total = checked_add(total, staged_bytes(input));
  std::byte* memory = workspace.reserve(total);

  for (size_t position = 0; position < plan_.arena.size(); ++position) {
    frame.buffers[plan_.arena[position].buffer] =
        memory + arena_start + workspace.offsets[position];
  }
  std::byte* staging = memory + staging_start;
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    const size_t position = plan_.buffers[id].position;
    switch (plan_.buffers[id].home) {
      case Buffer::Home::arena: break;
      case Buffer::Home::constant: frame.buffers[id] = plan_.constants[position].data(); break;
      case Buffer::Home::input:
        frame.buffers[id] = inputs[position].data();
        if (const int64_t bytes = staged_bytes(inputs[position]); bytes > 0) {
          inputs[position].copy_to(staging);
          frame.buffers[id] = std::exchange(staging, staging + bytes);
          ++counters().kernels_launched;
        }
        break;
      case Buffer::Home::output: {
        Dims shape;
        for (const Slot size : plan_.outputs[position].shape) shape.push_back(frame.values[size]);
        outputs[position] = Tensor::empty(plan_.outputs[position].info.dtype, shape);
        frame.buffers[id] = outputs[position].data();
      }
    }
  }
  run_steps(plan_, code_, frame, {microkernels_for(plan_.isa), threads_, memory, scratch});
}

}  // namespace supple
