#include "runtime/launch.h"

#include <algorithm>

namespace supple {
namespace {

/// A tile of a transpose: a row of it keeps few lines in use, and each column is a run to prefetch.
constexpr int64_t transposed_rows = 256;
constexpr int64_t transposed_columns = 128;

}  // namespace

void Launcher::prepare(const KernelWork& kernel) const {
  std::ranges::transform(kernel.buffers, &frame_.kernel_buffers[kernel.arguments],
                         [&](BufferId id) { return frame_.buffers[id]; });
  std::ranges::transform(kernel.sizes, &frame_.kernel_sizes[kernel.arguments],
                         [&](Slot slot) { return frame_.values[slot]; });
}

bool Launcher::call(const KernelWork& kernel, const KernelRange& range) const {
  void* const* buffers = &frame_.kernel_buffers[kernel.arguments];
  if (!kernel.is_tiled) return call_once(kernel, range, buffers);
  for (int64_t row = range.row_begin; row < range.row_end; row += transposed_rows) {
    for (int64_t column = range.column_begin; column < range.column_end;
         column += transposed_columns) {
      if (!call_once(kernel,
                     {row, std::min(row + transposed_rows, range.row_end), column,
                      std::min(column + transposed_columns, range.column_end), range.scratch},
                     buffers)) {
        return false;
      }
    }
  }
  return true;
}

bool Launcher::call(const KernelWork& kernel, const KernelRange& range, BufferId moved,
                    void* address) const {
  std::array<void*, max_moved_buffers> buffers;
  std::ranges::transform(kernel.buffers, buffers.begin(),
                         [&](BufferId id) { return id == moved ? address : frame_.buffers[id]; });
  return call_once(kernel, range, buffers.data());
}

bool Launcher::call_once(const KernelWork& kernel, KernelRange range, void* const* buffers) const {
  const int status =
      code_[kernel.code](buffers, &frame_.kernel_sizes[kernel.arguments], &range, math_helpers());
  if (status == 0) return true;
  const Fault fault{kernel.arguments, range.row_begin, range.column_begin, range.fault,
                    &kernel.failures[status - 1]};
  const std::lock_guard lock(mutex_);
  first_fault_ = std::min(first_fault_.value_or(fault), fault);
  return false;
}

void Launcher::throw_if_failed() const {
  if (first_fault_) throw_failure(*first_fault_->failure, first_fault_->value, frame_.values);
}

}  // namespace supple
