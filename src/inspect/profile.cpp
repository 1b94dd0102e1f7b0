#include "inspect/profile.h"

#include <algorithm>

#include "base/integers.h"
#include "base/interrupt.h"
#include "runtime/step_timer.h"

namespace supple::inspect {

Profile take_profile(FunctionRef<void()> call, double seconds) {
  constexpr size_t max_calls = 200;
  Profile profile;
  std::vector<double> totals;
  // By plan, step and call.
  std::unordered_map<const Plan*, std::vector<std::vector<double>>> samples;
  const auto observe = [&](const PlanRun& run) {
    if (totals.empty()) ++profile.plans[&run.plan].runs[{run.values.begin(), run.values.end()}];
    auto& steps = samples[&run.plan];
    steps.resize(run.plan.steps.size());
    for (size_t step = 0; step < steps.size(); ++step) {
      steps[step].resize(totals.size() + 1);
      steps[step].back() += seconds_between(run.marks[step], run.marks[step + 1]);
    }
  };
  const StepTimer timer(observe);
  const Clock::time_point start = Clock::now();
  while (totals.empty() || (totals.size() < max_calls && seconds_since(start) < seconds)) {
    check_interrupt();
    const Clock::time_point before = Clock::now();
    call();
    totals.push_back(seconds_since(before));
  }
  profile.seconds = percentile(totals, 50);
  profile.calls = std::ssize(totals);
  for (auto& [plan, measured] : profile.plans) {
    for (const std::vector<double>& step : samples[plan])
      measured.seconds.push_back(percentile(step, 50));
  }
  return profile;
}

double percentile(std::vector<double> samples, int percent) {
  const int64_t rank = std::max<int64_t>(divide_up(std::ssize(samples) * percent, 100), 1);
  std::ranges::nth_element(samples, samples.begin() + rank - 1);
  return samples[rank - 1];
}

}  // namespace supple::inspect
