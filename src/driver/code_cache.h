// Machine code for kernels: from memory, from the disk cache, or else compiled.
#pragma once

#include <filesystem>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "fusion/loop_ir.h"
#include "runtime/isa.h"

namespace supple {

/// An entry on disk is named by a hash of all that decides its code, and carries a checksum.
/// A damaged entry is compiled again, and a folder that cannot be written is done without.
class CodeCache {
 public:
  CodeCache(Isa isa, std::filesystem::path folder) : isa_(isa), folder_(std::move(folder)) {}

  /// One image for each kernel. Those that are new are compiled on up to `threads` threads.
  std::vector<std::string> obtain(std::span<const Kernel> kernels, int threads);

 private:
  std::string obtain(const Kernel& kernel);

  Isa isa_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> images_;  ///< By the names of their entries.
};

}  // namespace supple
