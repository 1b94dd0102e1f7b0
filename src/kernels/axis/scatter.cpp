// Scatters on a CPU. The operands are the source, [outer, count, inner] updates, and their
// positions.
#include "kernels/axis/lines.h"

namespace supple {
namespace {

/// The source may be one number, as the zeros are that a table's gradient starts from.
template <class Element>
void copy_source(const Invocation& call, int64_t count, const Workers& workers) {
  constexpr int64_t piece = 1 << 18;
  const auto* source = call.data<const Element>(call.operand(0));
  auto* result = call.data<Element>(call.result());
  const bool is_uniform = call.stride(call.operand(0), 2) == 0;
  parallel_for(divide_up(count, piece),
               threads_for(static_cast<double>(count) / 8, workers.threads),
               [&](int64_t task, int /*thread*/) {
                 const int64_t first = task * piece;
                 const int64_t length = std::min(piece, count - first);
                 is_uniform ? std::fill_n(result + first, length, *source)
                            : std::copy_n(source + first, length, result + first);
               });
}

template <axis::Combine How, class Element>
void scatter(const Invocation& call, const Workers& workers) {
  const axis::Lines job(call);
  const int64_t updates = call.extent(call.operand(1), 1);
  const auto* positions = call.data<const int64_t>(call.operand(2));
  auto* result = call.data<Element>(call.result());
  copy_source<Element>(call, job.outer * job.length * job.inner, workers);
  const int threads = job.threads(updates, workers);
  job.for_each_strip(threads, [&](int64_t outer, int64_t first, int64_t count) {
    const Element* from =
        call.data<const Element>(call.operand(1)) + outer * updates * job.inner + first;
    for (int64_t update = 0; update < updates; ++update, from += job.inner) {
      const int64_t given = positions[update];
      const int64_t position = given < 0 ? given + job.length : given;
      Element* to = result + (outer * job.length + position) * job.inner + first;
      for (int64_t i = 0; i < count; ++i) to[i] = axis::combined<How>(to[i], from[i]);
    }
  });
}

void run_scatter(const Invocation& call, const Workers& workers) {
  const axis::Lines lines(call);
  const int64_t lowest = call.attribute("wrap") != 0 ? -lines.length : 0;
  const Operand& positions = call.operand(2);
  for (const int64_t position :
       std::span(call.data<int64_t>(positions), call.extent(positions, 0))) {
    if (position < lowest || position >= lines.length) call.fail_with_index(position);
  }
  if (lines.outer * lines.length * lines.inner == 0) return;
  axis::with_element(call, [&]<class Element>(Element) {
    using axis::Combine;
    switch (axis::combine_of(call)) {
      case Combine::replace: return scatter<Combine::replace, Element>(call, workers);
      case Combine::add: return scatter<Combine::add, Element>(call, workers);
      case Combine::multiply: return scatter<Combine::multiply, Element>(call, workers);
      case Combine::min: return scatter<Combine::min, Element>(call, workers);
      case Combine::max: return scatter<Combine::max, Element>(call, workers);
    }
  });
}

}  // namespace

extern const CpuKernel scatter_on_cpu = {run_scatter};

}  // namespace supple
