// From CUDA C++ to a cubin, with NVRTC. It needs no GPU and no driver.
#pragma once

#include <string>

#include "runtime/target.h"

namespace supple::cuda {

/// `source` may include the files in `device/`. Threads may call this at once.
std::string compile(const std::string& source, Target target);

/// Such as "NVRTC 13.2". Throws if there is none.
std::string compiler_version();

}  // namespace supple::cuda
