#include "runtime/steps.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "base/counters.h"
#include "base/memory.h"
#include "runtime/attention.h"
#include "runtime/axis_ops.h"
#include "kernels/conv/bands.h"
#include "runtime/launch.h"
#include "kernels/gemm/matmul.h"
#include "runtime/step_timer.h"
#include "base/thread_pool.h"

namespace supple {
namespace {

constexpr int64_t tasks_per_thread = 4;
/// The vector instructions in one share of a step, whose data then fits in the level-2 cache.
constexpr double share_work = 25000;

/// A share of a step with a matmul has at least this many rows, to reuse the weights that it loads.
constexpr int64_t min_matmul_rows = 12;

class StepRunner {
 public:
  StepRunner(const ExecutableCode& code, Frame& frame, const Workers& workers)
      : launcher_(code, frame), frame_(frame), workers_(workers) {}

  /// Returns how many kernels that took.
  int64_t run(const Step& step) const {
    double work = 0;
    int64_t count = 0;
    bool can_share = !step.is_banded;
    int64_t least_rows = 1;
    for (const Part& part : step.parts) {
      if (value(part.extent) == 0) continue;
      const KernelWork* kernel = generated_part(part);
      if (kernel != nullptr) launcher_.prepare(*kernel);
      if (step.parts.size() > 1 && !step.is_banded) work += work_of(part);
      count += std::holds_alternative<SizeWork>(part.work) ? 0 : 1;
      can_share = can_share && !part.runs_alone;
      if (std::holds_alternative<MatmulWork>(part.work)) least_rows = min_matmul_rows;
    }
    if (step.is_banded && count == std::ssize(step.parts) && run_bands(step)) return 1;
    const int threads = threads_for(work, workers_.threads);
    const int64_t wanted = std::max(threads == 1 ? 1 : threads * tasks_per_thread,
                                    static_cast<int64_t>(work / share_work));
    const int64_t rows = step.rows ? value(*step.rows) : wanted;
    const int64_t shares = wanted == 1 ? 1 : std::clamp<int64_t>(rows / least_rows, 1, wanted);
    // With too few rows to go round, each part is better cut on its own.
    if (count > 1 && can_share && (threads == 1 || shares >= 2L * threads)) {
      run_shares(step, rows, shares, threads);
      return 1;
    }
    for (const Part& part : step.parts) {
      if (value(part.extent) != 0) std::visit(*this, part.work);
      launcher_.throw_if_failed();
    }
    return count;
  }

  void operator()(const KernelWork& step) const {
    const int64_t rows = value(step.rows);
    const int64_t columns = value(step.columns);
    const int threads = threads_for(work_of(step), workers_.threads);
    if (threads == 1) {
      launcher_.call(step, {0, rows, 0, columns, workers_.scratch});
      return;
    }
    const int64_t wanted = threads * tasks_per_thread;
    const int64_t row_parts = std::min(rows, wanted);
    const int64_t width = round_up(divide_up(columns, wanted / row_parts), column_alignment);
    const int64_t column_parts = divide_up(columns, width);
    parallel_for(row_parts * column_parts, threads, [&](int64_t task, int thread) {
      const int64_t part = task / column_parts;
      const int64_t column = task % column_parts * width;
      launcher_.call(step, {rows * part / row_parts, rows * (part + 1) / row_parts, column,
                            std::min(column + width, columns), workers_.scratch_of(thread)});
    });
  }

  void operator()(const MatmulWork& step) const {
    run_matmul(job_of(step), workers_, [&](const KernelRange& block) { finish(step, block); });
  }

  void operator()(const ConvolutionWork& step) const {
    run_convolution(job_of(step), workers_, [&](const KernelRange& block) { finish(step, block); });
  }

  void operator()(const AttentionWork& step) const {
    run_attention(
        {frame_.dims(step.batch), value(step.queries), value(step.keys), value(step.depth),
         value(step.width), matrices<float>(step.q), matrices<float>(step.k),
         matrices<float>(step.v), step.bias ? matrices<float>(*step.bias) : Matrices<float>(),
         step.keep ? matrices<std::uint8_t>(*step.keep) : Matrices<std::uint8_t>(),
         matrices<float>(step.result), step.options},
        workers_);
  }

  void operator()(const AxisWork& step) const {
    at_place([&] { return step.place; }, [&] { run_axis_op(axis_job(step, frame_), workers_); });
  }

  void operator()(const SizeWork& step) const {
    *reinterpret_cast<int64_t*>(frame_.buffers[step.result]) = value(step.size);
  }

 private:
  void run_shares(const Step& step, int64_t rows, int64_t shares, int threads) const {
    parallel_for(shares, threads, [&](int64_t share, int thread) {
      // A multiple of the rows is cut where they are.
      const auto range_in = [&](int64_t total) {
        if (shares == 1) return std::pair<int64_t, int64_t>(0, total);
        const auto start = [&](int64_t number) {
          return step.rows ? rows * number / shares * (total / rows) : total * number / shares;
        };
        return std::pair(start(share), start(share + 1));
      };
      for (const Part& part : step.parts) {
        if (value(part.extent) == 0) continue;
        if (const auto* matmul = std::get_if<MatmulWork>(&part.work)) {
          const Matmul job = job_of(*matmul);
          const auto [begin, end] = range_in(product_of(job.batch) * job.rows);
          run_matmul_rows(job, workers_, thread, begin, end,
                          [&](const KernelRange& block) { finish(*matmul, block); });
          continue;
        }
        const auto& kernel = std::get<KernelWork>(part.work);
        KernelRange range{0, 1, 0, value(kernel.columns), workers_.scratch_of(thread)};
        const auto [begin, end] = range_in(value(kernel.has_rows ? kernel.rows : kernel.columns));
        (kernel.has_rows ? range.row_begin : range.column_begin) = begin;
        (kernel.has_rows ? range.row_end : range.column_end) = end;
        if (begin < end && !launcher_.call(kernel, range)) return;
      }
    });
    launcher_.throw_if_failed();
  }

  [[nodiscard]] bool run_bands(const Step& step) const {
    const auto work_at = [&](size_t position) -> const ConvolutionWork& {
      return std::get<ConvolutionWork>(step.parts[position].work);
    };
    std::array<Convolution, 3> jobs;
    for (size_t i = 0; i < step.parts.size(); ++i) jobs.at(i) = job_of(work_at(i));
    const bool ran = try_bands(std::span(jobs).first(step.parts.size()), workers_,
                               [&](size_t position, const KernelRange& block, float* result) {
                                 const ConvolutionWork& work = work_at(position);
                                 if (work.epilogue)
                                   launcher_.call(*work.epilogue, block, work.result, result);
                               });
    launcher_.throw_if_failed();
    return ran;
  }

  void finish(const auto& step, const KernelRange& block) const {
    if (step.epilogue) launcher_.call(*step.epilogue, block);
  }

  [[nodiscard]] Matmul job_of(const MatmulWork& step) const {
    return {frame_.dims(step.batch),   value(step.rows),
            value(step.columns),       value(step.depth),
            matrices<float>(step.lhs), matrices<float>(step.rhs),
            step.rhs_is_packed,        start_of<float>(step.result)};
  }

  [[nodiscard]] Convolution job_of(const ConvolutionWork& step) const {
    const std::vector<Slot>& steps = step.x.strides;
    Convolution job{
        .windows = {start_of<float>(step.x), value(steps[0]), value(step.channels),
                    value(steps.back())},
        .images = value(step.images),
        .filter_count = value(step.filter_count),
        .groups = step.groups,
        .filters = matrices<float>(step.filters).first,
        .is_packed = step.is_packed,
        .is_depthwise = step.is_depthwise,
        .finish = {step.bias ? start_of<float>(*step.bias) : nullptr, step.low, step.high},
        .transformed = step.transformed ? start_of<float>(*step.transformed) : nullptr,
        .tile_side = step.tile_side,
        .result = start_of<float>(step.result)};
    for (size_t i = 0; i < step.axes.size(); ++i) {
      const ConvolutionWork::Axis& axis = step.axes[i];
      job.windows.axes[3 - step.axes.size() + i] = {
          value(axis.input),    value(axis.output), value(axis.size),   value(axis.stride),
          value(axis.dilation), value(axis.before), value(steps[1 + i])};
    }
    return job;
  }

  /// In vector instructions.
  [[nodiscard]] double work_of(const KernelWork& step) const {
    return static_cast<double>(value(step.rows) * value(step.columns)) *
           static_cast<double>(value(step.cell_work)) /
           static_cast<double>(workers_.microkernels.lanes);
  }

  [[nodiscard]] double work_of(const Part& part) const {
    const auto* matmul = std::get_if<MatmulWork>(&part.work);
    if (matmul == nullptr) return work_of(std::get<KernelWork>(part.work));
    // Each element of the result takes `depth` products, and two run at once.
    return static_cast<double>(value(part.extent)) * static_cast<double>(value(matmul->depth)) /
           static_cast<double>(2 * workers_.microkernels.lanes);
  }

  [[nodiscard]] int64_t value(Slot slot) const { return frame_.values[slot]; }

  template <class Element>
  [[nodiscard]] Element* start_of(BufferId buffer) const {
    return reinterpret_cast<Element*>(frame_.buffers[buffer]);
  }

  template <class Element>
  [[nodiscard]] const Element* start_of(const Strided& operand) const {
    return start_of<Element>(operand.buffer) + value(operand.offset);
  }

  template <class Element>
  [[nodiscard]] Matrices<Element> matrices(const Strided& operand) const {
    const std::span<const Slot> strides = operand.strides;
    return {{start_of<Element>(operand), value(strides.end()[-2]), value(strides.end()[-1])},
            frame_.dims(strides.first(strides.size() - 2))};
  }

  Launcher launcher_;
  Frame& frame_;
  const Workers& workers_;
};

}  // namespace

Frame::Frame(const Plan& plan)
    : values(plan.sizes.blank_values()),
      buffers(plan.buffers.size()),
      kernel_buffers(plan.argument_count),
      kernel_sizes(plan.argument_count) {}

int64_t scratch_bytes(const Plan& plan, const Frame& frame) {
  int64_t bytes = 0;
  for (const Step& step : plan.steps) bytes = std::max(bytes, frame.values[step.scratch_bytes]);
  return aligned_size(bytes);
}

void run_steps(const Plan& plan, const ExecutableCode& code, Frame& frame, const Workers& workers) {
  const StepRunner runner(code, frame, workers);
  int64_t launched = 0;
  const auto run = [&](const Step& step) { launched += runner.run(step); };
  if (StepTimer* timer = StepTimer::current()) {
    timer->time(plan, frame.values, run);
  } else {
    std::ranges::for_each(plan.steps, run);
  }
  counters().kernels_launched.fetch_add(launched, std::memory_order_relaxed);
}

}  // namespace supple
