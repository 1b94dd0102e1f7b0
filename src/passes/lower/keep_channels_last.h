#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves the permute after each `convolve` past the ops that read it, so that values keep the order
/// in which convolutions write and read them, and nothing is reordered between layers.
///
///   convolve(permute(exp(permute(convolve(x)))))  =>  convolve(exp(convolve(x)))
///
/// It passes elementwise ops, reductions, windows, pads, joins, slices, lookups along one axis, and
/// reshapes that only split axes or add or drop axes of size 1. Needs composites expanded. Other
/// permutes are left alone.
[[nodiscard]] Graph keep_channels_last(const Graph& graph);

}  // namespace supple
