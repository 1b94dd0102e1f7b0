// The parts that ONNX's quantised ops and ONNX Runtime's have in common.
#pragma once

#include "formats/onnx/call.h"
#include "ops/quantize.h"

namespace supple::onnx {

/// A scale or a zero point that must be one number, with rank 0. An absent one stays so.
Value per_tensor(Value parameter, std::string_view what);
/// The same, or else a vector with an entry for each position along `axis` of `x`, shaped to
/// broadcast against it.
Value per_axis(Value parameter, Value x, int64_t axis, std::string_view what);
/// The same along the rows (axis -2) or the columns (-1) of a stack of matrices, each of which may
/// have entries of its own.
Value per_line(Value parameter, Value matrices, int64_t axis, std::string_view what);
/// One with an entry for each block of `x`.
Value per_block(Value parameter, Value x, ops::Blocks blocks, std::string_view what);

/// Integer codes with their scale and zero point, as a file gives them.
struct Quantized {
  Value codes;
  Value scale;
  Value zero;
};

/// Codes in u8 for the whole range of `x` and 0, as `DynamicQuantizeLinear` makes them.
Quantized quantize_dynamically(Value x);

/// The exact product of two operands less their zero points, in i32. The scales are not used.
Value integer_product(const Quantized& lhs, const Quantized& rhs);
/// That product in f32, times the scales.
Value scaled_product(const Quantized& lhs, const Quantized& rhs);

}  // namespace supple::onnx
