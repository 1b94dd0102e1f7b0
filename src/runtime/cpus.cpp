#include "runtime/cpus.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/integers.h"
#include "base/thread_pool.h"

namespace supple {
namespace {

namespace fs = std::filesystem;

/// A group with no quota has "max" in version 2 and -1 in version 1.
std::optional<int> quota_in(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(divide_up(quota, period), max_threads));
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, name; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, name);) {
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), "cpu") == 0) continue;
    // A container may see its own group as the top one, under a name that leads nowhere.
    for (fs::path group = name;; group = group.parent_path()) {
      const auto quota = quota_in(root / "sys/fs/cgroup" / controllers / group.relative_path());
      if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

int available_cpus() {
  cpu_set_t cpus;
  const bool known = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
  const int count =
      known ? CPU_COUNT(&cpus) : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(count, 1, cpu_quota().value_or(max_threads));
}

}  // namespace supple
