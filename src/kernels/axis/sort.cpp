// The first positions of each line in sorted order, on a CPU.
#include "kernels/axis/lines.h"

namespace supple {
namespace {

/// NaN is the largest number, and equal numbers keep their order.
template <class Element>
void sort(const Invocation& call, const Workers& workers) {
  const axis::Lines job(call);
  struct Entry {
    Element key;
    int64_t position;
  };
  const int64_t count = call.extent(call.result(), 1);
  const bool descending = call.attribute("descending") != 0;
  const auto below = [](Element a, Element b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const auto before = [&](const Entry& a, const Entry& b) {
    if (below(a.key, b.key)) return !descending;
    return below(b.key, a.key) ? descending : a.position < b.position;
  };
  parallel_for(job.outer * job.inner, job.threads(job.length, workers),
               [&](int64_t task, int thread) {
                 const int64_t outer = task / job.inner;
                 const int64_t inner = task % job.inner;
                 const Element* keys =
                     call.data<const Element>(call.operand(0)) + outer * job.length * job.inner;
                 auto* entries = reinterpret_cast<Entry*>(workers.scratch_of(thread));
                 for (int64_t i = 0; i < job.length; ++i)
                   entries[i] = {keys[i * job.inner + inner], i};
                 if (count < job.length / 4) {
                   std::partial_sort(entries, entries + count, entries + job.length, before);
                 } else {
                   std::sort(entries, entries + job.length, before);
                 }
                 int64_t* result = call.data<int64_t>(call.result()) + outer * count * job.inner;
                 for (int64_t i = 0; i < count; ++i)
                   result[i * job.inner + inner] = entries[i].position;
               });
}

}  // namespace

extern const CpuKernel sort_on_cpu = {
    .run =
        [](const Invocation& call, const Workers& workers) {
          axis::with_element(call, [&]<class Element>(Element) { sort<Element>(call, workers); });
        },
    // A key and a position for each element of a line.
    .scratch_bytes = [](const Invocation& call,
                        const Cpu& /*cpu*/) { return checked_mul(axis::Lines(call).length, 16); }};

}  // namespace supple
