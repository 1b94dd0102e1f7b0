#include "base/counters.h"

#include <mutex>

#include "supple/stats.h"

namespace supple {

namespace {

std::mutex fallback_mutex;

std::map<std::string, std::int64_t>& fallbacks() {
  static std::map<std::string, std::int64_t> counts;
  return counts;
}

}  // namespace

void count_fallback(const std::string& op) {
  const std::lock_guard lock(fallback_mutex);
  ++fallbacks()[op];
}

Counters& counters() {
  static Counters totals;
  return totals;
}

Stats stats() {
  const Counters& totals = counters();
  const std::lock_guard lock(fallback_mutex);
  return {.captures = totals.captures,
          .concretizations = totals.concretizations,
          .kernels_compiled = totals.kernels_compiled,
          .kernels_launched = totals.kernels_launched,
          .fallback_ops = fallbacks()};
}

}  // namespace supple
