// What a plan gives a library kernel. Sizes are slots and memory is buffers, which each call fills.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/gemm/formats.h"

namespace supple {

using Slot = std::uint32_t;
using BufferId = std::uint32_t;

/// A way in which a kernel can fail.
struct KernelFailure {
  std::string place;
  /// For a bad index, the size that it was checked against. Otherwise it divided by zero.
  std::optional<Slot> limit;
};

/// `value` is the index that was at fault, and `values` are the call's, by slot.
[[noreturn]] void throw_failure(const KernelFailure& failure, std::int64_t value,
                                std::span<const std::int64_t> values);

/// The offset and strides count elements.
struct Operand {
  BufferId buffer = 0;
  DType dtype = DType::f32;
  Slot offset = 0;
  std::vector<Slot> shape;
  std::vector<Slot> strides;
  /// If it is not null, the buffer holds one matrix in panels, and the strides are 0.
  const WeightFormat* format = nullptr;
};

/// The kernel's file says what each means.
struct Arguments {
  std::vector<std::optional<Operand>> operands;
  Operand result;
  /// Whether the result goes no further than the epilogue, and so is held a block at a time in
  /// scratch memory. Its strides are then those of a block.
  bool is_transient = false;
  std::vector<Slot> sizes;
  std::vector<std::pair<std::string, double>> attributes;
  std::optional<KernelFailure> failure;
  std::vector<std::size_t> gpu_codes;  ///< Among the plan's distinct kernels.
};

}  // namespace supple
