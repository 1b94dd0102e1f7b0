// The limits of the CPU that a program runs on: the roofs of a roofline plot.
#pragma once

#include "runtime/machine.h"

namespace supple::inspect {

struct Peaks {
  double operations = 0;  ///< In a second, of the matmul microkernel on operands in cache.
  double bytes = 0;       ///< Read and written in a second, by a copy that is too large for cache.
};

/// Uses the machine's threads and 256 MiB, for a few tenths of a second.
Peaks measure_peaks(const Machine& machine);

}  // namespace supple::inspect
