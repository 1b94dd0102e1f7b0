#include "inspect/difference.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/number.h"

namespace supple::inspect {
namespace {

/// Adds to `found`.
void compare_one(const Tensor& actual, const Tensor& expected, double tolerance,
                 Difference& found) {
  if (to_string(actual) != to_string(expected)) {
    found.fault = strformat("it is {}, but should be {}", actual, expected);
    return;
  }
  const int64_t count = expected.element_count();
  double largest = 1e-3;  // Rounding noise around zero is no measure.
  for (int64_t i = 0; i < count; ++i) {
    const double value = as_real(element_at(expected, i));
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const DType dtype = expected.dtype();
  for (int64_t i = 0; i < count; ++i) {
    const Number got = element_at(actual, i);
    const Number wanted = element_at(expected, i);
    if (got == wanted || (std::isnan(as_real(got)) && std::isnan(as_real(wanted)))) continue;
    const double share = std::abs(as_real(got) - as_real(wanted)) / largest;
    if (!is_float(dtype) || !(share <= tolerance)) {
      found.fault = strformat("element {} is {}, but should be {}", i, number_text(got, dtype),
                              number_text(wanted, dtype));
      return;
    }
    found.share = std::max(found.share, share);
  }
}

}  // namespace

Difference compare(std::span<const Tensor> actual, std::span<const Tensor> expected,
                   std::optional<double> tolerance) {
  SUPPLE_ASSERT(actual.size() == expected.size());
  Difference found;
  for (size_t i = 0; i < expected.size() && found.fault.empty(); ++i) {
    found.position = i;
    compare_one(actual[i], expected[i],
                tolerance.value_or(is_half(expected[i].dtype()) ? 3e-2 : 1e-3), found);
  }
  return found;
}

}  // namespace supple::inspect
