// The limits of the CPU that a program runs on: the roofs of a roofline plot.
#pragma once

#include "kernels/gemm/formats.h"
#include "runtime/machine.h"

namespace supple::inspect {

/// The format whose arithmetic multiplies `lhs` with such weights on this machine: f32, unless it
/// has instructions for both as they are. Codes of 4 bits are multiplied as bytes.
const WeightFormat& arithmetic_for(DType lhs, const WeightFormat& weights, const Machine& machine);

/// Operations in a second, of that arithmetic's microkernel on operands in cache.
double peak_operations(const WeightFormat& arithmetic, const Machine& machine);

/// Bytes read and written in a second, by a copy that is too large for cache. It takes 256 MiB, for
/// a few tenths of a second.
double peak_bytes(int threads);

}  // namespace supple::inspect
