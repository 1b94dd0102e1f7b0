// Looking up each element of a tensor in a constant list, in time logarithmic in the list's length.
#pragma once

#include "ir/graph.h"

namespace supple::onnx {

/// Which of several equal keys is found.
enum class Repeats : std::uint8_t { first, last };

/// For each element of `x`, its position among `keys` as i64, or their count if it is not there.
/// `keys` is a vector, of integers if `x` is and else of floats. NaN matches nothing.
Value positions_among(Value x, const Tensor& keys, Repeats repeats);

}  // namespace supple::onnx
