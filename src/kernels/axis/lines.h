#include "runtime/axis_ops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/index_error.h"
#include "base/thread_pool.h"

namespace supple {
namespace {

using Combine = AxisOptions::Combine;

constexpr int64_t strip = 64;

/// Integers wrap around.
template <Combine How, class Number>
Number combined(Number a, Number b) {
  using Ring = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
  if constexpr (How == Combine::add) return static_cast<Number>(Ring(a) + Ring(b));
  if constexpr (How == Combine::multiply) return static_cast<Number>(Ring(a) * Ring(b));
  if constexpr (How == Combine::min) return std::isnan(a) || a < b ? a : b;
  if constexpr (How == Combine::max) return std::isnan(a) || a > b ? a : b;
  return b;
}

/// Calls `work(outer position, first inner position, how many)` on strips that share nothing.
template <class Work>
void for_each_strip(const AxisJob& job, int threads, Work work) {
  const int64_t strips = divide_up(job.inner, strip);
  parallel_for(job.outer * strips, threads, [&](int64_t task, int /*thread*/) {
    const int64_t first = task % strips * strip;
    work(task / strips, first, std::min(strip, job.inner - first));
  });
}

template <Combine How, class Element>
void scan(const AxisJob& job, int threads) {
  using Total = std::conditional_t<std::is_integral_v<Element>, int64_t, double>;
  const auto* source = static_cast<const Element*>(job.source);
  auto* result = static_cast<Element*>(job.result);
  for_each_strip(job, threads, [&](int64_t outer, int64_t first, int64_t count) {
    std::array<Total, strip> totals;
    totals.fill(How == Combine::multiply ? 1 : 0);
    for (int64_t step = 0; step < job.length; ++step) {
      const int64_t offset = (outer * job.length + step) * job.inner + first;
      for (int64_t i = 0; i < count; ++i) {
        totals[i] = combined<How, Total>(totals[i], source[offset + i]);
        result[offset + i] = static_cast<Element>(totals[i]);
      }
    }
  });
}

template <Combine How, class Element>
void scatter(const AxisJob& job, int threads) {
  auto* result = static_cast<Element*>(job.result);
  std::memcpy(result, job.source, job.outer * job.length * job.inner * sizeof(Element));
  for_each_strip(job, threads, [&](int64_t outer, int64_t first, int64_t count) {
    const Element* from =
        static_cast<const Element*>(job.updates) + outer * job.count * job.inner + first;
    for (int64_t update = 0; update < job.count; ++update, from += job.inner) {
      const int64_t given = job.positions[update];
      const int64_t position = given < 0 ? given + job.length : given;
      Element* to = result + (outer * job.length + position) * job.inner + first;
      for (int64_t i = 0; i < count; ++i) to[i] = combined<How>(to[i], from[i]);
    }
  });
}

/// NaN is the largest number, and equal numbers keep their order.
template <class Element>
void sort(const AxisJob& job, const Workers& workers, int threads) {
  struct Entry {
    Element key;
    int64_t position;
  };
  const auto below = [](Element a, Element b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const auto before = [&](const Entry& a, const Entry& b) {
    if (below(a.key, b.key)) return !job.options.descending;
    return below(b.key, a.key) ? job.options.descending : a.position < b.position;
  };
  parallel_for(job.outer * job.inner, threads, [&](int64_t task, int thread) {
    const int64_t outer = task / job.inner;
    const int64_t inner = task % job.inner;
    const Element* keys = static_cast<const Element*>(job.source) + outer * job.length * job.inner;
    auto* entries = reinterpret_cast<Entry*>(workers.scratch_of(thread));
    for (int64_t i = 0; i < job.length; ++i) entries[i] = {keys[i * job.inner + inner], i};
    if (job.count < job.length / 4) {
      std::partial_sort(entries, entries + job.count, entries + job.length, before);
    } else {
      std::sort(entries, entries + job.length, before);
    }
    int64_t* result = static_cast<int64_t*>(job.result) + outer * job.count * job.inner;
    for (int64_t i = 0; i < job.count; ++i) result[i * job.inner + inner] = entries[i].position;
  });
}

template <class Element>
void run_on(const AxisJob& job, const Workers& workers) {
  const auto work = static_cast<double>(job.outer * job.inner * std::max(job.length, job.count));
  const int threads = threads_for(work, workers.threads);
  if (job.options.kind == AxisOptions::Kind::sort) return sort<Element>(job, workers, threads);
  const bool scans = job.options.kind == AxisOptions::Kind::scan;
  switch (job.options.combine) {
    case Combine::add:
      return (scans ? scan<Combine::add, Element> : scatter<Combine::add, Element>)(job, threads);
    case Combine::multiply:
      return (scans ? scan<Combine::multiply, Element>
                    : scatter<Combine::multiply, Element>)(job, threads);
    case Combine::min: return scatter<Combine::min, Element>(job, threads);
    case Combine::max: return scatter<Combine::max, Element>(job, threads);
    case Combine::replace: return scatter<Combine::replace, Element>(job, threads);
  }
}

}  // namespace

AxisJob axis_job(const AxisWork& work, const Frame& frame) {
  return {work.options,
          frame.values[work.outer],
          frame.values[work.length],
          frame.values[work.inner],
          frame.values[work.count],
          frame.buffers[work.source],
          reinterpret_cast<const int64_t*>(frame.buffers[work.positions]),
          frame.buffers[work.updates],
          frame.buffers[work.result]};
}

void run_axis_op(const AxisJob& job, const Workers& workers) {
  if (job.options.kind == AxisOptions::Kind::scatter) {
    for (const int64_t position : std::span(job.positions, job.count)) {
      if (position >= job.length || position < (job.options.wrap ? -job.length : 0))
        throw bad_index(position, job.length);
    }
  }
  if (job.outer * job.length * job.inner == 0) return;
  switch (job.options.dtype) {
    case DType::f32: return run_on<float>(job, workers);
    case DType::f64: return run_on<double>(job, workers);
    default: return run_on<int64_t>(job, workers);
  }
}

}  // namespace supple
