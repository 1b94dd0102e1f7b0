// Running a plan's steps, once a call's sizes and buffers are known.
#pragma once

#include <vector>

#include "runtime/executable_code.h"
#include "kernels/matrices.h"
#include "runtime/plan.h"

namespace supple {

/// What one call knows. It is kept between calls, so that a warm one allocates nothing.
struct Frame {
  explicit Frame(const Plan& plan);

  [[nodiscard]] Dims dims(std::span<const Slot> slots) const {
    Dims result;
    for (const Slot slot : slots) result.push_back(values[slot]);
    return result;
  }

  std::vector<int64_t> values;      ///< By slot.
  std::vector<std::byte*> buffers;  ///< By id.
  /// Room for the arguments of each kernel.
  std::vector<void*> kernel_buffers;
  std::vector<int64_t> kernel_sizes;
};

/// The scratch bytes that each thread needs, as a multiple of the alignment.
int64_t scratch_bytes(const Plan& plan, const Frame& frame);

/// Throws if a kernel meets a bad index or divides an integer by zero.
void run_steps(const Plan& plan, const ExecutableCode& code, Frame& frame, const Workers& workers);

}  // namespace supple
