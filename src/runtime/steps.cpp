#include "runtime/steps.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/attention.h"
#include "runtime/axis_ops.h"
#include "runtime/matmul.h"
#include "runtime/thread_pool.h"

namespace supple {
namespace {

/// One generated kernel with its arguments in place. Threads may call it at once.
class Launch {
 public:
  Launch(const KernelStep& step, const ExecutableCode& code, Frame& frame)
      : step_(step), function_(code[step.code]), frame_(frame) {
    std::ranges::transform(step.buffers, frame.kernel_buffers.begin(),
                           [&](BufferId id) { return frame.buffers[id]; });
    std::ranges::transform(step.sizes, frame.kernel_sizes.begin(),
                           [&](Slot slot) { return frame.values[slot]; });
  }

  void operator()(KernelRange range) const {
    const int status =
        function_(frame_.kernel_buffers.data(), frame_.kernel_sizes.data(), &range, math_helpers());
    if (status == 0) return;
    const Fault fault{range.row_begin, range.column_begin, status, range.fault};
    const std::lock_guard lock(mutex_);
    first_fault_ = std::min(first_fault_.value_or(fault), fault);
  }

  void throw_if_failed() const {
    if (!first_fault_) return;
    const auto [row, column, status, value] = *first_fault_;
    const KernelFailure& failure = step_.failures.at(status - 1);
    if (!failure.limit) fail("{}: integer division by zero", failure.place);
    fail("{}: index {} is out of range for size {}", failure.place, value,
         frame_.values[*failure.limit]);
  }

 private:
  /// Ordered by place in the grid, so that the error does not depend on which thread was first.
  using Fault = std::tuple<int64_t, int64_t, int, int64_t>;

  const KernelStep& step_;
  KernelFunction function_;
  const Frame& frame_;
  mutable std::mutex mutex_;
  mutable std::optional<Fault> first_fault_;
};

class StepRunner {
 public:
  StepRunner(const ExecutableCode& code, Frame& frame, const Workers& workers)
      : code_(code), frame_(frame), workers_(workers) {}

  void operator()(const KernelStep& step) const {
    constexpr int64_t tasks_per_thread = 4;
    const int64_t rows = value(step.rows);
    const int64_t columns = value(step.columns);
    const double work =
        static_cast<double>(rows * columns) * static_cast<double>(value(step.cell_work));
    const int threads =
        threads_for(work / static_cast<double>(workers_.microkernels.lanes), workers_.threads);
    const int64_t wanted = threads == 1 ? 1 : threads * tasks_per_thread;
    const int64_t row_parts = std::min(rows, wanted);
    const int64_t width = round_up(divide_up(columns, wanted / row_parts), column_alignment);
    const int64_t column_parts = divide_up(columns, width);
    const Launch launch(step, code_, frame_);
    parallel_for(row_parts * column_parts, threads, [&](int64_t task, int thread) {
      const int64_t part = task / column_parts;
      const int64_t column = task % column_parts * width;
      launch({rows * part / row_parts, rows * (part + 1) / row_parts, column,
              std::min(column + width, columns), workers_.scratch_of(thread)});
    });
    launch.throw_if_failed();
  }

  void operator()(const MatmulStep& step) const {
    const Matmul job{
        dims(step.batch),          value(step.rows),
        value(step.columns),       value(step.depth),
        matrices<float>(step.lhs), matrices<float>(step.rhs),
        step.rhs_is_packed,        reinterpret_cast<float*>(frame_.buffers[step.result])};
    if (!step.epilogue) return run_matmul(job, workers_, [](const KernelRange&) {});
    const Launch launch(*step.epilogue, code_, frame_);
    run_matmul(job, workers_, launch);
    launch.throw_if_failed();
  }

  void operator()(const AttentionStep& step) const {
    run_attention(
        {dims(step.batch), value(step.queries), value(step.keys), value(step.depth),
         value(step.width), matrices<float>(step.q), matrices<float>(step.k),
         matrices<float>(step.v), step.bias ? matrices<float>(*step.bias) : Matrices<float>(),
         step.keep ? matrices<std::uint8_t>(*step.keep) : Matrices<std::uint8_t>(),
         matrices<float>(step.result), step.options},
        workers_);
  }

  void operator()(const AxisStep& step) const {
    const AxisJob job{step.options,
                      value(step.outer),
                      value(step.length),
                      value(step.inner),
                      value(step.count),
                      frame_.buffers[step.source],
                      reinterpret_cast<const int64_t*>(frame_.buffers[step.positions]),
                      frame_.buffers[step.updates],
                      frame_.buffers[step.result]};
    at_place([&] { return step.place; }, [&] { run_axis_op(job, workers_); });
  }

  void operator()(const SizeStep& step) const {
    *reinterpret_cast<int64_t*>(frame_.buffers[step.result]) = value(step.size);
  }

 private:
  [[nodiscard]] int64_t value(Slot slot) const { return frame_.values[slot]; }

  [[nodiscard]] Dims dims(std::span<const Slot> slots) const {
    Dims result;
    for (const Slot slot : slots) result.push_back(value(slot));
    return result;
  }

  template <class Element>
  [[nodiscard]] Matrices<Element> matrices(const Strided& operand) const {
    const std::span<const Slot> strides = operand.strides;
    const auto* start = reinterpret_cast<const Element*>(frame_.buffers[operand.buffer]);
    return {{start + value(operand.offset), value(strides.end()[-2]), value(strides.end()[-1])},
            dims(strides.first(strides.size() - 2))};
  }

  const ExecutableCode& code_;
  Frame& frame_;
  const Workers& workers_;
};

const KernelStep* generated_part(const Step& step) {
  const auto* matmul = std::get_if<MatmulStep>(&step.work);
  return matmul != nullptr && matmul->epilogue ? &*matmul->epilogue
                                               : std::get_if<KernelStep>(&step.work);
}

}  // namespace

Frame::Frame(const Plan& plan) : values(plan.sizes.blank_values()), buffers(plan.buffers.size()) {
  for (const Step& step : plan.steps) {
    if (const KernelStep* kernel = generated_part(step)) {
      kernel_buffers.resize(std::max(kernel_buffers.size(), kernel->buffers.size()));
      kernel_sizes.resize(std::max(kernel_sizes.size(), kernel->sizes.size()));
    }
  }
}

int64_t scratch_bytes(const Plan& plan, const Frame& frame) {
  int64_t bytes = 0;
  for (const Step& step : plan.steps) bytes = std::max(bytes, frame.values[step.scratch_bytes]);
  return aligned_size(bytes);
}

void run_steps(const Plan& plan, const ExecutableCode& code, Frame& frame, const Workers& workers) {
  const StepRunner runner(code, frame, workers);
  int64_t launched = 0;
  for (const Step& step : plan.steps) {
    if (frame.values[step.extent] == 0) continue;
    std::visit(runner, step.work);
    launched += std::holds_alternative<SizeStep>(step.work) ? 0 : 1;
  }
  counters().kernels_launched.fetch_add(launched, std::memory_order_relaxed);
}

}  // namespace supple
