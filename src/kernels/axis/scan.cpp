// Running sums and products on a CPU.
#include "kernels/axis/lines.h"

namespace supple {
namespace {

template <axis::Combine How, class Element>
void scan(const Invocation& call, const Workers& workers) {
  const axis::Lines job(call);
  using Total = std::conditional_t<std::is_integral_v<Element>, int64_t, double>;
  const auto* source = call.data<const Element>(call.operand(0));
  auto* result = call.data<Element>(call.result());
  job.for_each_strip(job.threads(job.length, workers),
                     [&](int64_t outer, int64_t first, int64_t count) {
                       std::array<Total, axis::Lines::strip> totals;
                       totals.fill(How == axis::Combine::multiply ? 1 : 0);
                       for (int64_t step = 0; step < job.length; ++step) {
                         const int64_t offset = (outer * job.length + step) * job.inner + first;
                         for (int64_t i = 0; i < count; ++i) {
                           totals[i] = axis::combined<How, Total>(totals[i], source[offset + i]);
                           result[offset + i] = static_cast<Element>(totals[i]);
                         }
                       }
                     });
}

void run_scan(const Invocation& call, const Workers& workers) {
  axis::with_element(call, [&]<class Element>(Element) {
    axis::combine_of(call) == axis::Combine::add
        ? scan<axis::Combine::add, Element>(call, workers)
        : scan<axis::Combine::multiply, Element>(call, workers);
  });
}

}  // namespace

extern const CpuKernel scan_on_cpu = {run_scan};

}  // namespace supple
