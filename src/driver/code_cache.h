// Machine code for kernels, from the disk cache or else compiled.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "fusion/loop_ir.h"
#include "runtime/isa.h"

namespace supple {

/// One image for each kernel. Those not in `cache_dir` are compiled on up to `threads` threads and
/// put there. An entry is named by a hash of all that decides its code, and carries a checksum.
/// A damaged entry is compiled again, and a cache that cannot be written is done without.
std::vector<std::string> obtain_code(std::span<const Kernel> kernels, Isa isa,
                                     const std::filesystem::path& cache_dir, int threads);

}  // namespace supple
