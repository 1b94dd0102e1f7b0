// Loop IR to LLVM IR, vectorised by us so that LLVM has little left to do.
#pragma once

#include "kernels/cpu.h"
#include "loops/loop_ir.h"

namespace llvm {
class Module;
}

namespace supple {

/// Adds one `KernelFunction` to `module`. A vector loop ends with one masked step, unless its
/// extent is always a multiple of its lanes.
void emit_kernel(const Kernel& kernel, Isa isa, llvm::Module& module);

}  // namespace supple
