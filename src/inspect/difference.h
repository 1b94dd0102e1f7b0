// Whether two results agree.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "supple/tensor.h"

namespace supple::inspect {

struct Difference {
  /// The largest between floats, as a share of the largest magnitude expected in their tensor.
  double share = 0;
  std::string fault;    ///< The first difference that is too much; empty if there is none.
  size_t position = 0;  ///< Of the tensor that has it.
};

inline constexpr double coarse_tolerance = 3e-2;

/// Floats may differ by `tolerance` as such a share. With none it is 1e-3, or the coarse one for a
/// tensor that has 16 bits or `is_coarse`, and of a magnitude of 1e-3 at least. Types, integers,
/// infinities and the places of NaN must be the same.
Difference compare(std::span<const Tensor> actual, std::span<const Tensor> expected,
                   std::optional<double> tolerance = {}, const std::vector<bool>& is_coarse = {});

}  // namespace supple::inspect
