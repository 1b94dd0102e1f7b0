// Timing each step of the plans that a thread runs.
#pragma once

#include <span>

#include "base/clock.h"
#include "base/function_ref.h"
#include "runtime/plan.h"

namespace supple {

/// One run of a plan. The spans last only as long as the call that is told of it.
struct PlanRun {
  const Plan& plan;
  std::span<const int64_t> values;  ///< By slot.
  /// When each step began, and then when the last one ended.
  std::span<const Clock::time_point> marks;
};

/// While it lives, `observe` is told of each plan that this thread runs to its end. On a GPU, each
/// step is then waited for. What `observe` refers to must outlive it.
class StepTimer {
 public:
  explicit StepTimer(FunctionRef<void(const PlanRun&)> observe);
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  ~StepTimer();

  /// This thread's; null if it has none.
  static StepTimer* current();
  /// Has `run_step` take each of the plan's steps to its end, in order.
  void time(const Plan& plan, std::span<const int64_t> values,
            FunctionRef<void(const Step&)> run_step);

 private:
  FunctionRef<void(const PlanRun&)> observe_;
  StepTimer* outer_;
  std::vector<Clock::time_point> marks_;
};

}  // namespace supple
