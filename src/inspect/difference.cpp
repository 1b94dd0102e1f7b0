#include "inspect/difference.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/number.h"

namespace supple::inspect {
namespace {

/// Adds to `found`. The largest magnitude counts as `least` at least.
void compare_one(const Tensor& actual, const Tensor& expected, double tolerance, double least,
                 Difference& found) {
  if (to_string(actual) != to_string(expected)) {
    found.fault = strformat("it is {}, but should be {}", actual, expected);
    return;
  }
  const int64_t count = expected.element_count();
  double largest = least;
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
                   std::optional<double> tolerance, const std::vector<bool>& is_coarse) {
  SUPPLE_ASSERT(actual.size() == expected.size());
  Difference found;
  for (size_t i = 0; i < expected.size() && found.fault.empty(); ++i) {
    found.position = i;
    const bool has_16_bits = is_half(expected[i].dtype()) || (i < is_coarse.size() && is_coarse[i]);
    // Unless asked, rounding noise around zero is no measure.
    compare_one(actual[i], expected[i], tolerance.value_or(has_16_bits ? coarse_tolerance : 1e-3),
                tolerance ? 0 : 1e-3, found);
  }
  return found;
}

}  // namespace supple::inspect
