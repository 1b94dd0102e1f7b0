// Machine code made runnable.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/kernel_abi.h"

namespace supple {

class ExecutableCode {
 public:
  ExecutableCode() = default;
  /// Each image is position-independent and starts with its entry point. The memory is never
  /// writable and executable at once.
  explicit ExecutableCode(std::span<const std::string> images);

  KernelFunction operator[](std::size_t image) const { return entries_[image]; }

 private:
  std::shared_ptr<void> memory_;
  std::vector<KernelFunction> entries_;
};

}  // namespace supple
