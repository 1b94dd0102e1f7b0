// Scans, sorts and scatters: the ops that walk an axis in order, which generated kernels cannot.
#pragma once

#include "runtime/steps.h"

namespace supple {

/// Works along the middle axis of row-major [outer, length, inner] arrays of i64, f32 or f64.
struct AxisJob {
  AxisOptions options;
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;
  int64_t count = 0;  ///< The positions that a sort gives, or that a scatter takes.
  const void* source = nullptr;
  const int64_t* positions = nullptr;  ///< A scatter's, as is the next.
  const void* updates = nullptr;       ///< [outer, count, inner]
  void* result = nullptr;
};

AxisJob axis_job(const AxisWork& work, const Frame& frame);

/// The scratch bytes that each thread needs for a sort.
inline sym::Expr sort_scratch_bytes(sym::Expr length) { return length * 16; }

/// Throws if a scatter's position is out of range.
void run_axis_op(const AxisJob& job, const Workers& workers);

}  // namespace supple
