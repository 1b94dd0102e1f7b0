// Integer arithmetic on sizes: rounding that is explicit, and overflow that is an error.
#pragma once

#include <cstdint>

#include "base/fail.h"

namespace supple {

using std::int64_t;
using std::size_t;

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} overflows 64 bits", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} overflows 64 bits", a, b);
  return product;
}

// In the four functions below, `b` is positive.
constexpr int64_t divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t modulo(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/// Mixes `value` into a hash that is used in memory only.
constexpr size_t hash_combine(size_t seed, size_t value) {
  return (seed ^ value ^ (seed >> 29)) * 0x9e3779b97f4a7c15ULL;
}

}  // namespace supple
