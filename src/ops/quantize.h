// Integer codes that stand for floats: building the composites on them, and what those mean.
#pragma once

#include "ops/build.h"

namespace supple::ops {

/// Each entry of a scale or a zero point along `axis` covers `step` codes.
struct Blocks {
  int64_t axis = 0;
  int64_t step = 1;
};

/// The lowest and the highest code.
struct CodeRange {
  double low = 0;
  double high = 0;
  bool operator==(const CodeRange&) const = default;
};

/// All that an integer dtype of up to 32 bits holds.
CodeRange range_of(DType dtype);

/// (codes - zero) * scale. Either may be absent, and with no scale the result is i32.
Value dequantize(Value codes, Value scale, Value zero, Blocks blocks = {});
/// clamp(round(x / scale) + zero, low, high), in the dtype of `zero`.
Value quantize(Value x, Value scale, Value zero, CodeRange range, Blocks blocks = {});
/// The first `size` 4-bit codes in each row of `bytes`, as u8 or i8.
Value nibbles(Value bytes, Expr size, DType dtype);

/// The `gather` along one axis, applied to what a `dequantize`, a `nibbles` or a look-up of codes
/// reads, so that only the picked rows are decoded. Any other `table` is gathered as it is.
Value gather_before_decoding(Value table, Value index, const Attributes& gather);

/// A view of a `dequantize` as a `dequantize` of that view. It is absent unless the view is a
/// permute, or the scale and the zero point have rank 0.
Value view_before_decoding(Value view);

/// A scale or a zero point with each entry repeated over its block, so that it broadcasts to `x`.
Value for_each_code(Value parameter, Value x, Blocks blocks);

// The expansions, short of the last cast to the node's dtype.
Value expand_dequantize(const Node& node);
Value expand_quantize(const Node& node);
Value expand_nibbles(const Node& node);

}  // namespace supple::ops
