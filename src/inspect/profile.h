// Measuring how long each step of a call takes.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "runtime/plan.h"

namespace supple::inspect {

/// What one call does with a plan, which a loop may run many times.
struct PlanProfile {
  std::vector<double> seconds;                   ///< By step: the median over the calls.
  std::map<std::vector<int64_t>, int64_t> runs;  ///< How often it runs with each set of values.
};

struct Profile {
  double seconds = 0;  ///< Of the median call.
  int64_t calls = 0;
  std::unordered_map<const Plan*, PlanProfile> plans;
  std::vector<std::string> fallbacks;  ///< Those in `stats()` that grew meanwhile.
};

/// Repeats `call` on this thread for about so many seconds, and at least once.
Profile take_profile(FunctionRef<void()> call, double seconds = 1);

/// The least of the samples that `percent` of them do not exceed. There must be one.
double percentile(std::vector<double> samples, int percent);

}  // namespace supple::inspect
