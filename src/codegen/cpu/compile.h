// Loop IR to machine code. This header hides LLVM from the rest of Supple.
#pragma once

#include <string>

#include "kernels/cpu.h"
#include "loops/loop_ir.h"

namespace supple {

/// Position-independent code that starts with a `KernelFunction`. The bytes depend only on the
/// kernel's text and on `isa`. Threads may compile at once, even kernels of one graph.
std::string compile_kernel(const Kernel& kernel, Isa isa);

/// The same code as assembly text.
std::string kernel_assembly(const Kernel& kernel, Isa isa);

}  // namespace supple
