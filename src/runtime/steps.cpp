#include "runtime/steps.h"

#include <algorithm>

#include "base/counters.h"
#include "base/cut.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "runtime/launch.h"
#include "runtime/step_timer.h"

namespace supple {
namespace {

constexpr int64_t tasks_per_thread = 4;
/// The vector instructions in one share of a step, whose data then fits in the level-2 cache.
constexpr double share_work = 25000;

/// A share of a step with a library call has at least this many rows, to reuse the weights that it
/// loads.
constexpr int64_t min_library_rows = 12;

/// With less work than this for each element, idle lanes cost a kernel little.
constexpr int64_t min_vector_work = 64;

class StepRunner {
 public:
  StepRunner(const ExecutableCode& code, Frame& frame, const Workers& workers, std::byte* scratch)
      : launcher_(code, frame), frame_(frame), workers_(workers), scratch_(scratch) {}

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
      if (std::holds_alternative<LibraryCall>(part.work)) least_rows = min_library_rows;
    }
    if (step.is_banded && count == std::ssize(step.parts) && run_bands(step)) return 1;
    const int threads = threads_for(work, workers_.threads);
    const int64_t wanted = std::max(threads == 1 ? 1 : threads * tasks_per_thread,
                                    static_cast<int64_t>(work / share_work));
    const int64_t rows = step.rows ? value(*step.rows) : wanted;
    const int64_t unit = wanted == 1 || !step.rows ? 1 : rows_for_a_vector(step, rows);
    const int64_t shares =
        wanted == 1 ? 1 : std::clamp<int64_t>(rows / std::max(least_rows, unit), 1, wanted);
    // With too few rows to go round, each part is better cut on its own.
    if (count > 1 && can_share && (threads == 1 || shares >= 2L * threads)) {
      run_shares(step, {rows, shares, unit}, threads);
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
      launcher_.call(step, {0, rows, 0, columns, scratch_});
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
                            std::min(column + width, columns), scratch_of(thread)});
    });
  }

  void operator()(const LibraryCall& call) const {
    call.kernel->on_cpu->run(Bound(*this, call).invocation, workers_);
  }

  void operator()(const SizeWork& step) const {
    *reinterpret_cast<int64_t*>(frame_.buffers[step.result]) = value(step.size);
  }

 private:
  /// A library call with its values, and the way to its epilogue.
  struct Bound {
    Bound(const StepRunner& step_runner, const LibraryCall& library_call)
        : runner(step_runner), call(library_call) {}
    Bound(const Bound&) = delete;
    Bound& operator=(const Bound&) = delete;

    void operator()(const ResultBlock& block, int thread, float* origin) const {
      const KernelRange range{block.row_begin, block.row_end, block.column_begin, block.column_end,
                              runner.scratch_of(thread)};
      const BufferId result = call.arguments.result.buffer;
      static_cast<void*>(origin) == runner.frame_.buffers[result]
          ? runner.launcher_.call(*call.epilogue, range)
          : runner.launcher_.call(*call.epilogue, range, result, origin);
    }

    const StepRunner& runner;
    const LibraryCall& call;
    Invocation::Epilogue epilogue = *this;
    Invocation invocation{call.arguments, runner.frame_.values, runner.frame_.buffers,
                          call.epilogue ? &epilogue : nullptr};
  };

  /// A kernel with no rows of its own has its lanes across the step's, so a share needs enough of
  /// those to fill them.
  [[nodiscard]] int64_t rows_for_a_vector(const Step& step, int64_t rows) const {
    int64_t unit = 1;
    for (const Part& part : step.parts) {
      const auto* kernel = std::get_if<KernelWork>(&part.work);
      if (kernel != nullptr && !kernel->has_rows && value(part.extent) != 0 &&
          value(kernel->cell_work) >= min_vector_work)
        unit = std::max(unit, divide_up(column_alignment * rows, value(kernel->columns)));
    }
    return unit;
  }

  void run_shares(const Step& step, Cut cut, int threads) const {
    const int64_t shares = cut.parts;
    parallel_for(shares, threads, [&](int64_t share, int thread) {
      // A part may loop over several rows of its own, such as heads, for each row of the step. Its
      // share is then all of those that belong to this share of the step's rows.
      const auto range_in = [&](int64_t total, int64_t unit = 1) {
        if (shares == 1) return std::pair<int64_t, int64_t>(0, total);
        const auto start = [&](int64_t number) {
          return step.rows ? cut.start(number) * (total / cut.length)
                           : Cut{total, shares, unit}.start(number);
        };
        return std::pair(start(share), start(share + 1));
      };
      for (const Part& part : step.parts) {
        if (value(part.extent) == 0) continue;
        if (const auto* call = std::get_if<LibraryCall>(&part.work)) {
          const Bound bound(*this, *call);
          const Invocation& given = bound.invocation;
          const auto [begin, end] =
              range_in(given.matrix_count(given.result()) * given.extent(given.result(), -2));
          call->kernel->on_cpu->run_rows(given, workers_, thread, begin, end);
          continue;
        }
        const auto& kernel = std::get<KernelWork>(part.work);
        KernelRange range{0, 1, 0, value(kernel.columns), scratch_of(thread)};
        const auto [begin, end] = kernel.has_rows
                                      ? range_in(value(kernel.rows))
                                      : range_in(value(kernel.columns), column_alignment);
        (kernel.has_rows ? range.row_begin : range.column_begin) = begin;
        (kernel.has_rows ? range.row_end : range.column_end) = end;
        if (begin < end && !launcher_.call(kernel, range)) return;
      }
    });
    launcher_.throw_if_failed();
  }

  /// A step in bands has two or three parts.
  [[nodiscard]] bool run_bands(const Step& step) const {
    const Bound first(*this, std::get<LibraryCall>(step.parts[0].work));
    const Bound second(*this, std::get<LibraryCall>(step.parts[1].work));
    const Bound last(*this, std::get<LibraryCall>(step.parts.back().work));
    const std::array calls = {first.invocation, second.invocation, last.invocation};
    const bool ran =
        first.call.kernel->on_cpu->try_bands(std::span(calls).first(step.parts.size()), workers_);
    launcher_.throw_if_failed();
    return ran;
  }

  /// In vector instructions.
  [[nodiscard]] double work_of(const KernelWork& step) const {
    return static_cast<double>(value(step.rows) * value(step.columns)) *
           static_cast<double>(value(step.cell_work)) / static_cast<double>(workers_.kernels.lanes);
  }

  [[nodiscard]] double work_of(const Part& part) const {
    const auto* call = std::get_if<LibraryCall>(&part.work);
    if (call == nullptr) return work_of(std::get<KernelWork>(part.work));
    return call->kernel->on_cpu->work({call->arguments, frame_.values, frame_.buffers}, workers_);
  }

  [[nodiscard]] int64_t value(Slot slot) const { return frame_.values[slot]; }

  [[nodiscard]] std::byte* scratch_of(int thread) const {
    return scratch_ + thread * workers_.scratch_stride;
  }

  Launcher launcher_;
  Frame& frame_;
  const Workers& workers_;
  std::byte* scratch_;  ///< For generated kernels.
};

int64_t band_bytes(const Step& step, const Frame& frame, const Cpu& cpu, int threads) {
  const auto is_empty = [&](const Part& part) { return frame.values[part.extent] == 0; };
  if (std::ranges::any_of(step.parts, is_empty)) return 0;
  const auto invocation = [&](const Part& part) {
    return Invocation{std::get<LibraryCall>(part.work).arguments, frame.values, frame.buffers};
  };
  const std::array calls = {invocation(step.parts[0]), invocation(step.parts[1]),
                            invocation(step.parts.back())};
  const CpuKernel& kernel = *std::get<LibraryCall>(step.parts[0].work).kernel->on_cpu;
  return kernel.band_bytes(std::span(calls).first(step.parts.size()), cpu, threads);
}

}  // namespace

Frame::Frame(const Plan& plan)
    : values(plan.sizes.blank_values()),
      buffers(plan.buffers.size()),
      kernel_buffers(plan.argument_count),
      kernel_sizes(plan.argument_count) {}

ScratchBytes scratch_bytes(const Plan& plan, const Frame& frame, const Cpu& cpu, int threads) {
  ScratchBytes bytes;
  for (const Step& step : plan.steps) {
    bytes.generated = std::max(bytes.generated, frame.values[step.scratch_bytes]);
    if (step.is_banded)
      bytes.library = std::max(bytes.library, band_bytes(step, frame, cpu, threads));
    for (const Part& part : step.parts) {
      const auto* call = std::get_if<LibraryCall>(&part.work);
      const auto measure = call != nullptr ? call->kernel->on_cpu->scratch_bytes : nullptr;
      if (measure != nullptr && frame.values[part.extent] != 0)
        bytes.library =
            std::max(bytes.library, measure({call->arguments, frame.values, frame.buffers}, cpu));
    }
  }
  return {aligned_size(bytes.generated), aligned_size(bytes.library)};
}

void run_steps(const Plan& plan, const ExecutableCode& code, Frame& frame, const Cpu& cpu,
               int threads, std::byte* scratch, ScratchBytes bytes) {
  const Workers workers{cpu, threads, scratch + bytes.generated, bytes.total()};
  const StepRunner runner(code, frame, workers, scratch);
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
