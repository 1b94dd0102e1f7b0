#include "kernels/cuda/shared_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/fail.h"

namespace supple::cuda {
namespace {

namespace fs = std::filesystem;

struct Place {
  fs::path folder;  ///< Empty for the loader's own search.
  int flags = 0;
};

/// In order, and none if it is no folder.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::ranges::sort(entries);
  return entries;
}

std::vector<Place> places() {
  std::vector<Place> found;
  const std::string given = read_environment().cuda_path;
  for (const std::string_view folder : split(given, ':')) found.push_back({folder});
  found.push_back({{}, RTLD_NOLOAD});
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&places), &self) != 0) {
    std::error_code ignored;
    fs::path packages = fs::weakly_canonical(self.dli_fname, ignored);
    while (packages.has_relative_path() && !packages.filename().string().ends_with("-packages"))
      packages = packages.parent_path();
    if (packages.has_relative_path()) {
      for (const fs::path& package : entries_of(packages / "nvidia"))
        found.push_back({package / "lib"});
    }
  }
  found.emplace_back();
  found.push_back({"/usr/local/cuda/lib64"});
  return found;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string title, const std::vector<std::string>& files,
                             std::string_view remedy, std::string_view companion)
    : title_(std::move(title)) {
  constexpr int mode = RTLD_NOW | RTLD_LOCAL;
  for (const auto& [folder, flags] : places()) {
    for (const std::string& file : files) {
      const fs::path path = folder / file;
      if (std::error_code ignored; !folder.empty() && !fs::exists(path, ignored)) continue;
      handle_ = dlopen(path.c_str(), mode | flags);
      if (handle_ == nullptr && !folder.empty()) fail("{} cannot be opened: {}", title_, dlerror());
      if (handle_ == nullptr) continue;
      for (const fs::path& sibling : entries_of(companion.empty() ? "" : folder)) {
        if (sibling.filename().string().starts_with(companion)) dlopen(sibling.c_str(), mode);
      }
      return;
    }
  }
  fail("{} was not found ({}); {}, or name its folder in SUPPLE_CUDA_PATH", title_,
       join(files, " or "), remedy);
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", title_, symbol);
  return address;
}

}  // namespace supple::cuda
