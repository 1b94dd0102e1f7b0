#include "ir/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/integers.h"
#include "base/philox.h"

namespace supple {
namespace {

using std::uint64_t;

/// Marks a kind of number that an op's type rule keeps away from it.
[[noreturn]] int never() { fail_invariant("a dtype that the op accepts", __FILE_NAME__, __LINE__); }

int64_t wrapping_add(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }
int64_t wrapping_sub(uint64_t a, uint64_t b) { return static_cast<int64_t>(a - b); }
int64_t wrapping_mul(uint64_t a, uint64_t b) { return static_cast<int64_t>(a * b); }

int64_t truncated_quotient(int64_t a, int64_t b) {
  if (b == 0) fail("integer division by zero");
  return b == -1 ? wrapping_sub(0, a) : a / b;
}

int64_t truncated_remainder(int64_t a, int64_t b) {
  return wrapping_sub(a, wrapping_mul(truncated_quotient(a, b), b));
}

int64_t wrapping_pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = wrapping_mul(result, base);
    base = wrapping_mul(base, base);
  }
  return result;
}

/// A count that is negative or too large shifts every bit out.
int64_t shifted_left(uint64_t a, uint64_t count) {
  return count < 64 ? static_cast<int64_t>(a << count) : 0;
}
int64_t shifted_right(int64_t a, uint64_t count) { return a >> std::min<uint64_t>(count, 63); }

int64_t random_bits(uint64_t key, uint64_t counter) {
  return static_cast<int64_t>(philox::bits(key, counter));
}

double nan_or_min(double a, double b) { return std::isnan(a) || a < b ? a : b; }
double nan_or_max(double a, double b) { return std::isnan(a) || a > b ? a : b; }

// NOLINTBEGIN(bugprone-branch-clone): ops may share a meaning on one kind of number.
double on_floats(Op op, double a, double b) {
  switch (op) {
#define SUPPLE_ELEMENTWISE(name, arity, traits, rule, floats, integers) \
  case Op::name: return floats;
#include "ir/ops.def"
    default: return never();
  }
}

int64_t on_integers(Op op, int64_t a, int64_t b) {
  switch (op) {
#define SUPPLE_ELEMENTWISE(name, arity, traits, rule, floats, integers) \
  case Op::name: return integers;
#include "ir/ops.def"
    default: return never();
  }
}
// NOLINTEND(bugprone-branch-clone)

}  // namespace

Number apply_elementwise(Op op, Number a, Number b) {
  if (std::holds_alternative<double>(a)) return on_floats(op, as_real(a), as_real(b));
  return on_integers(op, std::get<int64_t>(a), std::get<int64_t>(b));
}

Number identity_of(Op combiner, DType dtype) {
  if (combiner == Op::add || combiner == Op::mul) {
    return convert(int64_t{combiner == Op::mul}, dtype);
  }
  const bool highest = combiner == Op::min;
  if (is_float(dtype)) return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::boolean) return int64_t{highest};
  if (dtype == DType::u8) return int64_t{highest ? 255 : 0};
  const int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
  return highest ? largest : -largest - 1;
}

}  // namespace supple
