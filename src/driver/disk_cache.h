// A folder of compiled kernels, which any number of processes may share.
#pragma once

#include <filesystem>
#include <string>

namespace supple {

/// Each entry carries a checksum and appears whole or not at all. Nothing here throws: what cannot
/// be read is a miss, and what cannot be written is done without.
class DiskCache {
 public:
  /// With an empty `folder` it keeps nothing.
  DiskCache(std::filesystem::path folder, std::int64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  /// Empty if the entry is missing or damaged. `name` is a digest.
  [[nodiscard]] std::string read(const std::string& name) const;
  /// The entries that were used longest ago make room for it.
  void write(const std::string& name, const std::string& image) const;

 private:
  std::filesystem::path folder_;
  std::int64_t max_bytes_;
};

}  // namespace supple
