// Running a launch's threads, one at a time, each on a stack of its own.
#pragma once

#include "device/thread.h"

namespace supple::emulator {

/// A warp runs as far as it can before the next starts, so a missing barrier gives a wrong answer.
/// Their order turns round from one block to the next.
void run_grid(const Entry& entry, unsigned blocks, Dim3 block_size, void* const* arguments);

}  // namespace supple::emulator
