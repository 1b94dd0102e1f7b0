// Class probabilities from the chances in each pair of classes.
#pragma once

#include <cstdint>

namespace supple {

/// The floats that `couple_row` works in.
constexpr std::int64_t coupling_scratch(std::int64_t classes) { return classes * (classes + 1); }

/// `chances` has the chance that class i beats class j, for each i < j in row-major order.
///
/// This is the second method of Wu, Lin and Weng (2004): it minimises p'Qp over probabilities p,
/// one class at a time. It stops as early as LIBSVM does, which decides the third digit.
void couple_row(const float* chances, std::int64_t classes, float* probabilities, float* scratch);

}  // namespace supple
