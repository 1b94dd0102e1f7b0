#include "runtime/gpu_plan_runner.h"

#include "runtime/bind.h"
#include "runtime/gpu_steps.h"

namespace supple::cuda {
namespace {

/// A dense copy on the queue's GPU.
Tensor staged(Queue& queue, const Tensor& input, const Port& port) {
  if (input.device() != queue.gpu().device) return to_device(input, queue.gpu().device);
  if (!is_aligned(input.data(), size_of(input.dtype())))
    fail("input {} is not aligned for its dtype, {}", quote(port.info.name), input.dtype());
  return queue.clone(input);
}

}  // namespace

PlanRunner::PlanRunner(const Plan& plan, std::span<const std::string> images,
                       const Machine& machine)
    : plan_(plan),
      images_(images),
      device_(machine.device),
      weights_(machine.weights),
      sizes_(plan.buffers.size()) {
  for (const Step& step : plan.steps) {
    for (const Part& part : step.parts) {
      if (const auto* size = std::get_if<SizeWork>(&part.work)) sizes_[size->result] = size;
    }
  }
}

PlanRunner::~PlanRunner() {
  if (modules_.empty()) return;
  release_on(gpu_of(device_), [&] {
    driver().cuCtxSynchronize.unchecked();
    for (Handle module : modules_) driver().cuModuleUnload.unchecked(module);
  });
}

void PlanRunner::load(const Gpu& gpu) {
  const std::lock_guard lock(mutex_);
  // This goes on from where a try that ran out of memory stopped.
  for (const std::string& image : images_.subspan(functions_.size())) {
    Handle module = nullptr;
    driver().cuModuleLoadData(&module, image.data());
    modules_.push_back(module);
    Handle function = nullptr;
    driver().cuModuleGetFunction(&function, module, "kernel");
    functions_.push_back(function);
  }
  for (const Tensor& constant : std::span(plan_.constants).subspan(constants_.size()))
    constants_.push_back(weights_->copy_of(constant, gpu));
  is_loaded_ = true;
}

void PlanRunner::run(Frame& frame, std::span<int64_t> offsets, std::span<const Tensor> inputs,
                     std::span<Tensor> outputs) {
  SUPPLE_ASSERT(device_.is_gpu());
  const Gpu& gpu = gpu_of(device_);
  const ScopedContext context(gpu);
  if (!is_loaded_) load(gpu);
  Queue queue(gpu, functions_);
  const Owned arena = allocate(gpu, lay_out_arena(plan_, frame.values, offsets));
  for (size_t position = 0; position < plan_.arena.size(); ++position)
    frame.buffers[plan_.arena[position].buffer] =
        static_cast<std::byte*>(arena.get()) + offsets[position];

  std::vector<Tensor> copies;
  const auto place_output = [&](size_t position, const SizeWork* size) {
    const DType dtype = plan_.outputs[position].info.dtype;
    const Dims shape = frame.dims(plan_.outputs[position].shape);
    if (size == nullptr) return (outputs[position] = empty(gpu, dtype, shape)).data();
    outputs[position] = Tensor::empty(dtype, shape);
    *outputs[position].data<int64_t>() = frame.values[size->size];
    return size->is_read ? copies.emplace_back(empty(gpu, dtype, shape)).data() : nullptr;
  };
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    const size_t position = plan_.buffers[id].position;
    switch (plan_.buffers[id].home) {
      case Buffer::Home::arena: break;
      case Buffer::Home::constant:
        frame.buffers[id] = static_cast<std::byte*>(constants_[position]);
        break;
      case Buffer::Home::output: frame.buffers[id] = place_output(position, sizes_[id]); break;
      case Buffer::Home::input: {
        const Tensor& input = inputs[position];
        const bool is_ready = input.device() == device_ && input.is_dense();
        frame.buffers[id] =
            (is_ready ? input : copies.emplace_back(staged(queue, input, plan_.inputs[position])))
                .data();
      }
    }
  }
  run_steps(plan_, frame, queue);
}

}  // namespace supple::cuda
