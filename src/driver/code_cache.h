// Machine code for kernels: from memory, from the disk cache, or else compiled.
#pragma once

#include <filesystem>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "fusion/loop_ir.h"
#include "runtime/target.h"

namespace supple {

/// An entry on disk is named by a hash of all that decides its code, and carries a checksum.
/// A damaged entry is compiled again, and a folder that cannot be written is done without.
class CodeCache {
 public:
  CodeCache(Target target, std::filesystem::path folder)
      : target_(target), folder_(std::move(folder)) {}

  /// One image for each kernel. Those that are new are compiled on up to `threads` threads.
  std::vector<std::string> obtain(std::span<const Kernel> kernels, int threads);

 private:
  /// `text` is all that decides the code, beside the generator and the target.
  std::string obtain(const std::string& text, FunctionRef<std::string()> compile);

  Target target_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> images_;  ///< By the names of their entries.
};

}  // namespace supple
