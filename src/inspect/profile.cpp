#include "inspect/profile.h"

#include <algorithm>

#include "base/integers.h"
#include "base/interrupt.h"
#include "runtime/step_timer.h"
#include "supple/stats.h"

namespace supple::inspect {

Profile take_profile(FunctionRef<void()> call, double seconds) {
  constexpr size_t max_calls = 200;
  std::vector<Profile> calls;
  const auto observe = [&](const PlanRun& run) {
    PlanProfile& measured = calls.back().plans[&run.plan];
    ++measured.runs[{run.values.begin(), run.values.end()}];
    measured.seconds.resize(run.plan.steps.size());
    for (size_t step = 0; step < run.plan.steps.size(); ++step)
      measured.seconds[step] += seconds_between(run.marks[step], run.marks[step + 1]);
  };
  std::map<std::string, int64_t> earlier_fallbacks = stats().fallback_ops;
  const StepTimer timer(observe);
  const Clock::time_point start = Clock::now();
  while (calls.empty() || (calls.size() < max_calls && seconds_since(start) < seconds)) {
    check_interrupt();
    calls.emplace_back();
    const Clock::time_point before = Clock::now();
    call();
    calls.back().seconds = seconds_since(before);
  }
  // Sizes may change from call to call, as a cache's do, so they are the median call's.
  std::ranges::sort(calls, {}, &Profile::seconds);
  Profile profile = calls[(calls.size() - 1) / 2];
  profile.calls = std::ssize(calls);
  for (const auto& [name, count] : stats().fallback_ops) {
    if (count > earlier_fallbacks[name]) profile.fallbacks.push_back(name);
  }
  for (auto& [plan, measured] : profile.plans) {
    for (size_t step = 0; step < measured.seconds.size(); ++step) {
      std::vector<double> samples;
      for (const Profile& other : calls) {
        const auto found = other.plans.find(plan);
        if (found != other.plans.end() && step < found->second.seconds.size())
          samples.push_back(found->second.seconds[step]);
      }
      measured.seconds[step] = percentile(std::move(samples), 50);
    }
  }
  return profile;
}

double percentile(std::vector<double> samples, int percent) {
  const int64_t rank = std::max<int64_t>(divide_up(std::ssize(samples) * percent, 100), 1);
  std::ranges::nth_element(samples, samples.begin() + rank - 1);
  return samples[rank - 1];
}

}  // namespace supple::inspect
