#include "base/counters.h"

#include "supple/stats.h"

namespace supple {

Counters& counters() {
  static Counters totals;
  return totals;
}

Stats stats() {
  const Counters& totals = counters();
  return {.captures = totals.captures,
          .concretizations = totals.concretizations,
          .kernels_compiled = totals.kernels_compiled,
          .kernels_launched = totals.kernels_launched};
}

}  // namespace supple
