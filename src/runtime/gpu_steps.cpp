#include "runtime/gpu_steps.h"

#include <algorithm>
#include <list>

#include "base/number.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/axis_ops.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/matmul.h"
#include "runtime/step_timer.h"

namespace supple::cuda {
namespace {

class StepRunner {
 public:
  StepRunner(Frame& frame, Queue& queue) : frame_(frame), queue_(queue), faults_(queue) {}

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
    faults_.throw_if_failed(frame_);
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

  void operator()(const MatmulWork& work) {
    const Tensor bias =
        work.bias ? tensor(*work.bias, work.result_dtype, {value(work.columns)}) : Tensor();
    multiply(queue_, tensor(work.lhs, work.dtype, matrices(work.batch, work.rows, work.depth)),
             tensor(work.rhs, work.dtype, matrices(work.batch, work.depth, work.columns)),
             work.bias ? &bias : nullptr, work.activation,
             dense(work.result, work.result_dtype, matrices(work.batch, work.rows, work.columns)));
  }

  void operator()(const ConvolutionWork& work) {
    Dims input = {value(work.images)};
    Dims output = input;
    Window window{.groups = work.groups};
    int64_t depth = value(work.channels) / work.groups;
    for (const ConvolutionWork::Axis& axis : work.axes) {
      input.push_back(value(axis.input));
      output.push_back(value(axis.output));
      window.shape.push_back(value(axis.size));
      window.strides.push_back(value(axis.stride));
      window.dilations.push_back(value(axis.dilation));
      window.pads.push_back(value(axis.before));
      depth *= value(axis.size);
    }
    input.push_back(value(work.channels));
    output.push_back(value(work.filter_count));
    const Tensor columns = tensor(work.filters, work.dtype, {depth, value(work.filter_count)});
    convolve(
        queue_, tensor(work.x, work.dtype, input),
        columns.view({columns.shape()[1], depth}, {columns.strides()[1], columns.strides()[0]}),
        window, dense(work.result, work.dtype, output));
  }

  void operator()(const AttentionWork& work) {
    const auto operand = [&](const Strided& strided, Slot rows, Slot columns) {
      return tensor(strided, work.dtype, matrices(work.batch, rows, columns));
    };
    attend(queue_,
           {operand(work.q, work.queries, work.depth), operand(work.k, work.keys, work.depth),
            operand(work.v, work.keys, work.width),
            work.bias ? std::optional(operand(*work.bias, work.queries, work.keys)) : std::nullopt,
            operand(work.result, work.queries, work.width), work.options.scale},
           work.code);
  }

  void operator()(const AxisWork& work) {
    run_axis_op(queue_, axis_job(work, frame_), work.codes, faults_,
                failures_.emplace_back(KernelFailure{work.place, work.length}));
  }

  void operator()(const SizeWork& work) {
    if (work.is_read)
      upload(Tensor::borrow(DType::i64, {}, &frame_.values[work.size]),
             frame_.buffers[work.result]);
  }

 private:
  [[nodiscard]] int64_t value(Slot slot) const { return frame_.values[slot]; }

  [[nodiscard]] Dims matrices(std::span<const Slot> batch, Slot rows, Slot columns) const {
    Dims shape = frame_.dims(batch);
    shape.push_back(value(rows));
    shape.push_back(value(columns));
    return shape;
  }

  [[nodiscard]] Tensor dense(BufferId buffer, DType dtype, const Dims& shape) const {
    return Tensor::borrow(dtype, shape, frame_.buffers[buffer], {}, queue_.gpu().device);
  }

  [[nodiscard]] Tensor tensor(const Strided& operand, DType dtype, const Dims& shape) const {
    return dense(operand.buffer, dtype, {})
        .view(shape, frame_.dims(operand.strides), value(operand.offset));
  }

  Frame& frame_;
  Queue& queue_;
  std::list<KernelFailure> failures_;
  FaultWatch faults_;
};

}  // namespace

void run_steps(const Plan& plan, Frame& frame, Queue& queue) { StepRunner(frame, queue).run(plan); }

}  // namespace supple::cuda
