#include "passes/export/raise_quantized.h"

#include <algorithm>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ops/math.h"
#include "ops/windows.h"
#include "passes/weights/codes.h"

namespace supple {
namespace {

using namespace ops;

Value raise_convolution(Value value) {
  const Attributes& at = value.attributes();
  const Value x = channels_first(value.operand(0));
  const Value filters = value.operand(1);
  const Value padding = value.operand(2);
  const bool is_shared = element_count(padding.shape()) == 1;
  Shape units(x.rank(), 1);
  units[0] = element_count(padding.shape());
  const Value zero = reshape(padding, is_shared ? Shape() : units);
  const Value one = is_shared ? Value() : constant(x.graph(), tensor_of(1.0, DType::f32));
  const Shape shape = joined({Shape{value.shape().back()}, at.shape, Shape{x.shape()[1]}});
  const Value weight = channels_first(reshape(transpose(filters), shape));
  const Value y = apply(Op::conv, {dequantize(x, one, zero), dequantize(weight, one, {})},
                        {.strides = at.strides, .pads = at.pads, .dilations = at.dilations});
  const std::optional<Tensor> known = known_codes(filters);
  const Value columns =
      known ? constant(x.graph(), column_sums(*known)) : cast(sum(filters, {0}), DType::i32);
  return channels_last(cast(y, DType::i32)) + cast(zero, DType::i32) * columns;
}

/// Two codes of a row to each byte, the first in its low half.
Tensor join_nibbles(const Tensor& given) {
  const Tensor codes = given.dense();
  const int64_t count = codes.shape()[1];
  Tensor bytes = Tensor::empty(DType::u8, {codes.shape()[0], divide_up(count, 2)});
  std::fill_n(bytes.data(), bytes.byte_count(), std::byte{0});
  for (int64_t i = 0; i < codes.element_count(); ++i)
    bytes.data()[i / count * bytes.shape()[1] + i % count / 2] |= codes.data()[i]
                                                                  << (i % count % 2 * 4);
  return bytes;
}

/// What `lower-quantized` rounded to give these codes.
Value before_rounding(Value codes) {
  Value x = codes;
  for (const Op op : {Op::reshape, Op::cast, Op::round, Op::mul}) {
    if (x.op() != op) return {};
    x = x.operand(0);
  }
  return x.dtype() == DType::f32 && element_count(x.shape()) == element_count(codes.shape())
             ? reshape(x, codes.shape())
             : Value();
}

Value raise_blocks(Value value) {
  Graph& graph = value.graph();
  Value x = value.operand(0);
  const int64_t depth = x.shape().back().constant();
  const int64_t step = value.attributes().step;
  const bool has_nibbles = value.operand(1).dtype() == DType::u8;
  Value codes = transpose(value.operand(1));
  Value zero = value.operand(3) ? transpose(value.operand(3)) : Value();
  const std::optional<Tensor> stored = known_codes(value.operand(2));
  const Value scales =
      transpose(stored ? constant(graph, converted(*stored, DType::f32)) : widen(value.operand(2)));
  if (has_nibbles) {
    const std::optional<Tensor> bytes = known_codes(value.operand(1));
    if (!bytes) fail("its weights must be constants");
    const Tensor rows = unpair_rows(*bytes, depth);
    codes = nibbles(constant(graph, join_nibbles(rows.view({rows.shape()[1], depth}, {depth, 1}))),
                    depth, DType::u8);
    if (!zero) zero = full(codes, scales.shape(), 8);
  }
  const bool is_rounded = x.dtype() == DType::i8;
  if (is_rounded) {
    const Value exact = before_rounding(x);
    x = exact ? exact : dequantize(x, value.operand(4), {}, {x.rank() - 1, step});
  }
  return matmul(
      x, transpose(apply(Op::dequantize, {codes, scales, zero ? cast(zero, codes.dtype()) : zero},
                         {.axis = 1, .step = step, .approximate = is_rounded})));
}

}  // namespace

Graph raise_quantized(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    switch (value.op()) {
      case Op::matmul_bytes:
        return matmul(dequantize(value.operand(0), {}, {}), dequantize(value.operand(1), {}, {}));
      case Op::convolve_bytes: return raise_convolution(value);
      case Op::matmul_blocks: return raise_blocks(value);
      default: return {};
    }
  });
}

}  // namespace supple
