#include "ops/quantize.h"

#include <algorithm>
#include <cmath>

#include "ir/promotion.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

/// The scale or the zero point at `position` among a node's operands, ready to broadcast.
Value spread_operand(const Node& node, size_t position) {
  return for_each_code(node.operands[position], node.operands[0],
                       {node.attributes.axis, node.attributes.step});
}

/// The entries of a scale or a zero point that go with the codes that a gather picks.
Value gather_parameter(Value parameter, Value index, const Attributes& gather) {
  if (!parameter || parameter.rank() == 0) return parameter;
  Shape shape = parameter.shape();
  if (shape[gather.axis] != 1) return gather_before_decoding(parameter, index, gather);
  shape.insert(shape.erase(shape.begin() + gather.axis), index.rank(), 1);
  return reshape(parameter, std::move(shape));
}

}  // namespace

CodeRange range_of(DType dtype) {
  const double count = std::ldexp(1, static_cast<int>(8 * size_of(dtype)));
  return dtype == DType::u8 ? CodeRange{0, count - 1} : CodeRange{-count / 2, count / 2 - 1};
}

Value dequantize(Value codes, Value scale, Value zero, Blocks blocks) {
  return apply(Op::dequantize, {codes, scale, zero}, {.axis = blocks.axis, .step = blocks.step});
}

Value quantize(Value x, Value scale, Value zero, CodeRange range, Blocks blocks) {
  return apply(Op::quantize, {x, scale, zero},
               {.axis = blocks.axis, .step = blocks.step, .low = range.low, .high = range.high});
}

Value nibbles(Value bytes, Expr size, DType dtype) {
  return apply(Op::nibbles, {bytes}, {.size = size, .dtype = dtype});
}

Value gather_before_decoding(Value table, Value index, const Attributes& gather) {
  Attributes at = table.attributes();
  if (table.op() == Op::nibbles && gather.axis < table.rank() - 1)
    return apply(Op::nibbles, {apply(Op::gather, {table.operand(0), index}, gather)}, at);
  if (table.op() == Op::gather && table.operand(0).rank() == 1 &&
      table.operand(1).op() == Op::dequantize) {
    const Value codes = gather_before_decoding(table.operand(1), index, gather);
    return apply(Op::gather, {table.operand(0), codes}, at);
  }
  if (table.op() != Op::dequantize) return apply(Op::gather, {table, index}, gather);

  Values operands = {gather_before_decoding(table.operand(0), index, gather)};
  const bool cuts_blocks = at.step > 1 && at.axis == gather.axis;
  for (Value parameter : {table.operand(1), table.operand(2)}) {
    if (parameter && parameter.rank() > 0) {
      if (cuts_blocks) parameter = for_each_code(parameter, table, {at.axis, at.step});
      // A size that is 1 in only some calls cannot be indexed as it is.
      Shape shape = parameter.shape();
      if (shape[gather.axis] != 1) shape[gather.axis] = table.shape()[gather.axis];
      parameter = broadcast(parameter, std::move(shape));
    }
    operands.push_back(gather_parameter(parameter, index, gather));
  }
  if (cuts_blocks) at.step = 1;
  if (at.axis > gather.axis) at.axis += index.rank() - 1;
  return apply(Op::dequantize, std::move(operands), std::move(at));
}

Value view_before_decoding(Value view) {
  Values operands = view.operand(0).node().operands;
  Attributes at = view.operand(0).attributes();
  for (Value& parameter : std::span(operands).subspan(1)) {
    if (!parameter || parameter.rank() == 0) continue;
    if (view.op() != Op::permute) return {};
    parameter = permute(parameter, view.attributes().axes);
  }
  operands[0] = apply(view.op(), {operands[0]}, view.attributes());
  const Axes& axes = view.attributes().axes;
  at.axis = std::ranges::find(axes, at.axis) - axes.begin();
  if (view.op() != Op::permute) at.step = 1;
  return apply(Op::dequantize, std::move(operands), std::move(at));
}

Value for_each_code(Value parameter, Value x, Blocks blocks) {
  const auto [axis, step] = blocks;
  if (step == 1 || parameter.rank() == 0 || parameter.shape()[axis] == 1) return parameter;
  Shape shape = parameter.shape();
  const Expr count = shape[axis] = sym::ceil_div(x.shape()[axis], step);
  Shape repeated = shape;
  repeated.insert(repeated.begin() + axis + 1, step);
  shape[axis] = count * step;
  const Value copies = broadcast(unsqueeze(parameter, axis + 1), std::move(repeated));
  return slice(reshape(copies, std::move(shape)), axis, 0, x.shape()[axis]);
}

Value expand_dequantize(const Node& node) {
  Value steps = node.operands[0];
  if (node.operands[2]) {
    const DType exact = size_of(steps.dtype()) < 4 ? DType::i32 : DType::i64;
    steps = cast(steps, exact) - cast(spread_operand(node, 2), exact);
  }
  if (!node.operands[1]) return steps;
  const Value scale = widen(spread_operand(node, 1));
  return cast(steps, scale.dtype()) * scale;
}

Value expand_quantize(const Node& node) {
  const Attributes& at = node.attributes;
  const Value scale = spread_operand(node, 1);
  const DType divided = promote(node.operands[0].dtype(), scale.dtype());
  // f32 holds each integer up to 2^24.
  const DType exact = at.high - at.low < 0x1p24 ? computed_in(divided) : DType::f64;
  const Value steps = round(cast(cast(node.operands[0], divided) / cast(scale, divided), exact));
  return clamp(steps + cast(spread_operand(node, 2), exact), at.low, at.high);
}

Value expand_nibbles(const Node& node) {
  const Value bytes = cast(node.operands[0], DType::i32);
  const Value halves = broadcast(unsqueeze(bytes, -1), joined({bytes.shape(), Shape{2}}));
  const Value shifts = cast(positions(halves, bytes.rank()), DType::i32) * 4;
  Value codes = bit_and(shr(halves, shifts), 15);
  if (node.attributes.dtype == DType::i8) codes = bit_xor(codes, 8) - 8;
  Shape shape = bytes.shape();
  shape.back() = shape.back() * 2;
  return slice(reshape(codes, std::move(shape)), bytes.rank() - 1, 0, node.attributes.size);
}

}  // namespace supple::ops
