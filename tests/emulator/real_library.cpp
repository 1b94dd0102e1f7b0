#include "real_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <filesystem>

#include "gpu.h"

namespace supple::emulator {

void* open_real_library(const std::string& file) {
  if (void* loaded = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD)) return loaded;
  glob_t found{};
  glob((SUPPLE_ROOT "/.venv/lib/python*/site-packages/nvidia/*/lib/" + file).c_str(), 0, nullptr,
       &found);
  glob(("/usr/local/cuda/lib64/" + file).c_str(), GLOB_APPEND, nullptr, &found);
  void* library = found.gl_pathc > 0 ? dlopen(found.gl_pathv[0], RTLD_NOW) : nullptr;
  globfree(&found);
  require(library != nullptr, file + " is installed, as `make setup` does");
  return library;
}

void* open_real_nvrtc() {
  void* library = open_real_library("libnvrtc.so.13");
  const link_map* loaded = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  // NVRTC opens its builtins by name, and a sanitizer's `dlopen` does not look beside it for them.
  const std::filesystem::path folder = std::filesystem::path(loaded->l_name).parent_path();
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so."))
      dlopen(entry.path().c_str(), RTLD_NOW);
  }
  return library;
}

}  // namespace supple::emulator
