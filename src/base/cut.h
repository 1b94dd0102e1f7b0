// Sharing out a range.
#pragma once

#include <algorithm>

#include "base/integers.h"

namespace supple {

/// A length, cut into nearly equal parts at multiples of `unit`.
struct Cut {
  [[nodiscard]] int64_t start(int64_t part) const {
    return std::min(divide_up(length, unit) * part / parts * unit, length);
  }

  int64_t length = 0;
  int64_t parts = 1;
  int64_t unit = 1;
};

}  // namespace supple
