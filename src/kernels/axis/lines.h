// What scans, sorts and scatters share. They walk an axis in order, which generated kernels cannot.
//
// Their operands are row-major [outer, length, inner] arrays of i64, f32 or f64.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/thread_pool.h"
#include "kernels/table.h"

namespace supple::axis {

/// The attribute `combine`. Files hold these numbers.
enum class Combine : std::uint8_t { replace = 0, add = 1, multiply = 2, min = 3, max = 4 };

inline Combine combine_of(const Invocation& call) {
  return static_cast<Combine>(static_cast<int>(call.attribute("combine")));
}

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

/// Calls `visit` with a zero of the type of the first operand's elements.
void with_element(const Invocation& call, auto visit) {
  switch (call.operand(0).dtype) {
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    default: SUPPLE_ASSERT(call.operand(0).dtype == DType::i64);
  }
  visit(int64_t{});
}

/// The shape of the first operand.
struct Lines {
  static constexpr int64_t strip = 64;

  explicit Lines(const Invocation& call)
      : outer(call.extent(call.operand(0), 0)),
        length(call.extent(call.operand(0), 1)),
        inner(call.extent(call.operand(0), 2)) {}

  [[nodiscard]] int threads(int64_t steps, const Workers& workers) const {
    return threads_for(static_cast<double>(outer * inner * steps), workers.threads);
  }

  /// Calls `work(outer position, first inner position, how many)` on strips that share nothing.
  void for_each_strip(int threads, auto work) const {
    const int64_t strips = divide_up(inner, strip);
    parallel_for(outer * strips, threads, [&](int64_t task, int /*thread*/) {
      const int64_t first = task % strips * strip;
      work(task / strips, first, std::min(strip, inner - first));
    });
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace supple::axis
