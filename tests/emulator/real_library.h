// Opening NVIDIA's own libraries, behind the ones that stand in for them.
#pragma once

#include <string>

namespace supple::emulator {

/// The copy that the process has already loaded, as PyTorch does, or else the one from `make
/// setup`.
void* open_real_library(const std::string& file);

void* open_real_nvrtc();

}  // namespace supple::emulator
