// The limits of a GPU: the roofs of a roofline plot. Each is measured by running a small program.
#pragma once

#include "supple/device.h"
#include "supple/dtype.h"

namespace supple::inspect {

/// Operations in a second, of a product of square matrices of these floats.
double peak_gpu_operations(DType dtype, Device gpu);

/// Bytes read and written in a second, by a kernel whose data is too large for cache. It takes up
/// to 512 MiB.
double peak_gpu_bytes(Device gpu);

}  // namespace supple::inspect
