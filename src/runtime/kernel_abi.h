// How the runtime calls generated code. The code refers to nothing else outside itself.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace supple {

/// A kernel's work is a grid of rows and columns, and one call does a rectangle of it. It is not
/// empty. If the kernel has rows, `column_begin` is a multiple of `column_alignment`.
struct KernelRange {
  std::int64_t row_begin = 0;
  std::int64_t row_end = 0;
  std::int64_t column_begin = 0;
  std::int64_t column_end = 0;
  void* scratch = nullptr;  ///< This thread's own memory, of the size that the kernel asked for.
  std::int64_t fault = 0;   ///< Set on failure to the value that was at fault.
};

inline constexpr std::int64_t column_alignment = 16;

/// Sets `a[i]` to `f(a[i])` or `f(a[i], b[i])`, for f64 and for math too rare to inline.
using MathHelper = void (*)(double* a, const double* b, std::int64_t count);

/// Returns 0, or 1 plus the number of the kernel's failure.
using KernelFunction = std::int32_t (*)(void* const* buffers, const std::int64_t* sizes,
                                        KernelRange* range, const MathHelper* helpers);

/// The table that kernels are given. Compiled code knows helpers by position, so only append.
const MathHelper* math_helpers();
/// The position in that table of the helper for the op with this name.
std::optional<int> find_math_helper(std::string_view name);

}  // namespace supple
