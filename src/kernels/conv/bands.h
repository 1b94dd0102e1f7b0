// Running a depthwise convolution and its neighbours a few rows at a time, so that the wide
// tensors between them never leave the cache.
#pragma once

#include <span>

#include "kernels/conv/convolution.h"

namespace supple {

/// Takes a job's position, a block of its result, and where that result would start if all of it
/// lay as the block does.
using FinishBand = FunctionRef<void(size_t job, const KernelRange& block, float* result)>;

/// `jobs` are a depthwise convolution in two dimensions, with one that makes its input, a pointwise
/// one that reads its result, or both. Only the last one's result is left whole: the memory of the
/// others holds each thread's band. Returns false, having done nothing, where that would not pay.
bool try_bands(std::span<const Convolution> jobs, const Workers& workers, FinishBand finish);

}  // namespace supple
