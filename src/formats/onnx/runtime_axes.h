// Ops whose axes arrive as a tensor in each call. Their results' sizes are read from data.
#pragma once

#include "formats/onnx/call.h"

namespace supple::onnx {

/// A vector with an entry for each of `rank` axes: those of `values` at `axes`, and elsewhere those
/// of `others`, which may be a scalar.
Value per_axis(int64_t rank, Value axes, Value values, Value others);

Value squeeze_axes(OnnxCall& call, Value x, Value axes);
Value unsqueeze_axes(OnnxCall& call, Value x, Value axes);

/// `x` with each axis as a pair. The second of each pair has its size if it is among `axes`, and
/// the first has it otherwise, so reducing all the seconds reduces those axes.
Value paired_axes(OnnxCall& call, Value x, Value axes, bool empty_means_all);

/// `x` as [all before the axis, the axis, all after it].
Value around_axis(OnnxCall& call, Value x, Value axis);

/// ONNX's Slice, from vectors.
Value slice_axes(OnnxCall& call, Value x, Value starts, Value ends, Value axes, Value steps);

}  // namespace supple::onnx
