// Making kernels that differ only in their sizes alike, so that they share one piece of code.
#pragma once

#include "loops/loop_ir.h"

namespace supple {

/// Turns each stride between rows, and each formula in the sizes, into an argument:
///
///   load b1[88*((h + 1)//2)*i0 + 88*i1 + i2]  =>  load b1[n0*i0 + n1*i1 + i2]
///
/// A layer's epilogue is then compiled once, however many widths the model has. Constant lengths,
/// divisors and strides between lanes stay, since the code gains from knowing them. It is for a CPU
/// with so many `lanes`.
void generalize(Kernel& kernel, sym::Context& sizes, int lanes);

}  // namespace supple
