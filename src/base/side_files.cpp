#include "base/side_files.h"

#include <algorithm>

#include "base/fail.h"

namespace supple {
namespace {

std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path real = std::filesystem::canonical(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  return real;
}

bool is_below(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

MappedFile open_side_file(const std::filesystem::path& model,
                          const std::filesystem::path& location) {
  const std::filesystem::path plain = location.lexically_normal();
  if (plain.empty() || plain.is_absolute() || *plain.begin() == "..")
    fail("it must be in the model's folder, not at {}", quote(location.string()));
  const std::filesystem::path folder = model.has_parent_path() ? model.parent_path() : ".";
  const std::filesystem::path real = real_path(folder / plain);
  if (!is_below(real, real_path(folder)) && !is_below(real, real_path(model).parent_path())) {
    fail("it must be in the model's folder, but {} is a link to {}", quote(location.string()),
         real.string());
  }
  return map_file(real);
}

}  // namespace supple
