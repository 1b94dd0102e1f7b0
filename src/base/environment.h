// The environment variables. Nothing else reads them.
#pragma once

#include <filesystem>
#include <string>

namespace supple {

struct Environment {
  std::filesystem::path cache_dir;  ///< Empty when there is nowhere to put a cache.
  std::filesystem::path dump_dir;   ///< Empty unless the IR is to be dumped.
  std::string isa;                  ///< Empty unless the instruction set is capped.
  int threads = 0;                  ///< 0 unless given.
  std::string cuda_path;            ///< Folders to try first for NVIDIA's libraries, with colons.
  std::int64_t cache_bytes = 0;     ///< The most that the cache may hold.
  std::string python;               ///< Empty unless an interpreter is named.
};

/// Reads the variables afresh. Throws on a value that makes no sense.
Environment read_environment();

/// Whether to say why each capture and plan is made. Calls ask this, so it never throws.
bool logging_is_asked_for();

}  // namespace supple
