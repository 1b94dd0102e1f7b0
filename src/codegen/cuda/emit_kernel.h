// From the loop IR to CUDA C++.
#pragma once

#include <string>

#include "loops/loop_ir.h"

namespace supple::cuda {

/// The source of a function named `kernel`. A generated one takes its buffers, then its sizes, then
/// a `Fault` and the number of its first failure, and is launched as its `Grid` says.
std::string emit_kernel(const Kernel& kernel);

}  // namespace supple::cuda
