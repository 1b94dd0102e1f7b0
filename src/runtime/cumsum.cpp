#include "runtime/cumsum.h"

#include <algorithm>
#include <array>

#include "runtime/thread_pool.h"

namespace supple {
namespace {

template <class Element, class Total>
void scan(const Cumsum& job, int threads) {
  constexpr int64_t strip = 64;
  const int64_t strips = divide_up(job.inner, strip);
  parallel_for(job.outer * strips, threads, [&](int64_t task, int /*thread*/) {
    const int64_t first = task % strips * strip;
    const int64_t count = std::min(strip, job.inner - first);
    std::array<Total, strip> totals{};
    for (int64_t step = 0; step < job.length; ++step) {
      const int64_t offset = (task / strips * job.length + step) * job.inner + first;
      for (int64_t i = 0; i < count; ++i) {
        totals[i] += static_cast<const Element*>(job.source)[offset + i];
        static_cast<Element*>(job.result)[offset + i] = static_cast<Element>(totals[i]);
      }
    }
  });
}

}  // namespace

void run_cumsum(const Cumsum& job, const Workers& workers) {
  const int threads =
      threads_for(static_cast<double>(job.outer * job.length * job.inner), workers.threads);
  switch (job.dtype) {
    case DType::f32: return scan<float, double>(job, threads);
    case DType::f64: return scan<double, double>(job, threads);
    default: return scan<std::uint64_t, std::uint64_t>(job, threads);
  }
}

}  // namespace supple
