// Running a plan's steps, once a call's sizes and buffers are known.
#pragma once

#include <vector>

#include "runtime/executable_code.h"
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

/// What each thread needs, as multiples of the alignment. The two kinds lie side by side, since an
/// epilogue runs while its library kernel does.
struct ScratchBytes {
  [[nodiscard]] int64_t total() const { return checked_add(generated, library); }

  int64_t generated = 0;
  int64_t library = 0;
};

ScratchBytes scratch_bytes(const Plan& plan, const Frame& frame, const Cpu& cpu, int threads);

/// `scratch` has `bytes` for each thread. Throws if a kernel meets a bad index or divides an
/// integer by zero.
void run_steps(const Plan& plan, const ExecutableCode& code, Frame& frame, const Cpu& cpu,
               int threads, std::byte* scratch, ScratchBytes bytes);

}  // namespace supple
