// A folder that goes with all that is left in it.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/fail.h"

namespace supple {

class TemporaryFolder {
 public:
  /// Its path starts with `stem`, and only this user may enter it.
  explicit TemporaryFolder(
      const std::filesystem::path& stem = std::filesystem::temp_directory_path() / "supple") {
    std::string name = stem.string() + ".XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      fail("cannot write {}: {}", stem.string(), std::generic_category().message(errno));
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace supple
