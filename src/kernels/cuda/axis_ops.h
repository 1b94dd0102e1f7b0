// Scans, sorts and scatters on a GPU.
#pragma once

#include "runtime/axis_ops.h"
#include "kernels/cuda/faults.h"

namespace supple::cuda {

/// `codes` are as `AxisWork` has them. `failure` is a scatter's, and must outlive `faults`.
void run_axis_op(Queue& queue, const AxisJob& job, std::span<const size_t> codes,
                 FaultWatch& faults, const KernelFailure& failure);

}  // namespace supple::cuda
