#include "runtime/step_timer.h"

#include <utility>

namespace supple {
namespace {

thread_local StepTimer* current_timer = nullptr;

}  // namespace

StepTimer::StepTimer(FunctionRef<void(const PlanRun&)> observe)
    : observe_(observe), outer_(std::exchange(current_timer, this)) {}

StepTimer::~StepTimer() { current_timer = outer_; }

StepTimer* StepTimer::current() { return current_timer; }

void StepTimer::time(const Plan& plan, std::span<const int64_t> values,
                     FunctionRef<void(const Step&)> run_step) {
  marks_.resize(plan.steps.size() + 1);
  marks_[0] = Clock::now();
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    run_step(plan.steps[step]);
    marks_[step + 1] = Clock::now();
  }
  observe_({plan, values, marks_});
}

}  // namespace supple
