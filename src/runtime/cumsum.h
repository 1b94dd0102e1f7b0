// Running sums.
#pragma once

#include "runtime/library.h"

namespace supple {

/// Sums along the middle axis of row-major [outer, length, inner] arrays of i64, f32 or f64.
struct Cumsum {
  DType dtype = DType::i64;
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;
  const void* source = nullptr;
  void* result = nullptr;
};

void run_cumsum(const Cumsum& job, const Workers& workers);

}  // namespace supple
