// Machine code for kernels: from memory, from the disk cache, or else compiled.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "driver/disk_cache.h"
#include "loops/loop_ir.h"
#include "runtime/target.h"

namespace supple {

/// An entry is named by a hash of all that decides its code.
class CodeCache {
 public:
  CodeCache(Target target, DiskCache disk) : target_(target), disk_(std::move(disk)) {}

  /// One image for each kernel. Those that are new are compiled on up to `threads` threads.
  std::vector<std::string> obtain(std::span<const Kernel> kernels, int threads);

 private:
  /// `text` is all that decides the code, beside the generator and the target.
  std::string obtain(const std::string& text, FunctionRef<std::string()> compile);

  Target target_;
  DiskCache disk_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> images_;  ///< By the names of their entries.
};

}  // namespace supple
