// How many vectors a CPU's kernel takes side by side.
#pragma once

#include "kernels/cpu.h"
#include "loops/loop_ir.h"

namespace supple {

/// Two for a simple walk down columns on AVX2, where one would use half of each cache line that it
/// waits for. Otherwise one: math gains nothing from two, as it already fills the core's pipes.
int vectors_side_by_side(const Kernel& kernel, Isa isa);

}  // namespace supple
