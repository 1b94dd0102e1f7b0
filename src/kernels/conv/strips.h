// A convolution of a few planes, such as an image's colours, with no matrix of patches.
//
// Patches repeat each input for every window that holds it. Here the input rows under one row of
// the result are copied once, with their zeros, and the product reads its terms from those strips.
#pragma once

#include "kernels/conv/convolution.h"

namespace supple {

bool suits_strips(const Convolution& job);

/// Computes a block of the result, which starts at `origin`, with the bits that patches would give.
/// `scratch` has room for the product's own, and `patch_bytes` more.
void convolve_strips(const Convolution& job, const ResultBlock& block, float* origin,
                     const Cpu& cpu, std::byte* scratch);

}  // namespace supple
