// Finding and opening one of NVIDIA's libraries.
#pragma once

#include <string>
#include <vector>

namespace supple::cuda {

/// It stays open until the process ends.
class SharedLibrary {
 public:
  /// Takes the first of `files` that it finds: in `SUPPLE_CUDA_PATH`, then among those that the
  /// process has loaded, in pip's packages beside Supple, on the system's path, and in the toolkit.
  /// Files beside it whose names start with `companion` are opened too.
  SharedLibrary(std::string title, const std::vector<std::string>& files, std::string_view remedy,
                std::string_view companion = {});

  /// Throws if it lacks the symbol.
  [[nodiscard]] void* find(const char* symbol) const;

 private:
  std::string title_;
  void* handle_ = nullptr;
};

}  // namespace supple::cuda
