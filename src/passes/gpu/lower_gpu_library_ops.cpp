#include "passes/gpu/lower_gpu_library_ops.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/library.h"
#include "ops/math.h"

namespace supple {
namespace {

using namespace ops;

/// cuDNN reads 16-bit floats this many at a time.
constexpr int64_t alignment = 8;
constexpr int64_t max_head_size = 128;

Value lower_convolution(const Node& node) {
  Attributes at = node.attributes;
  at.low = -HUGE_VAL;
  at.high = HUGE_VAL;
  Value x = node.operands[0];
  const size_t rank = at.shape.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    Expr& before = at.pads[axis];
    Expr& after = at.pads[rank + axis];
    if (before == after && before.range().low >= 0) continue;
    x = pad(x, static_cast<int64_t>(1 + axis), before, after, full(x, {}, 0.0));
    before = after = 0;
  }
  const Value bias = node.operands[2] ? widen(node.operands[2]) : Value();
  return finish_convolution(widen(apply(Op::convolve, {x, node.operands[1]}, at)), bias,
                            node.attributes);
}

/// cuBLASLt's own ReLU need not keep a NaN.
Value lower_dense(const Node& node) {
  if (!node.attributes.relu) return {};
  Attributes at = node.attributes;
  at.relu = false;
  return apply(Op::relu, {apply(Op::dense, node.operands, at)});
}

bool suits_cudnn(const Node& node) {
  const auto is_head_size = [](Expr size) {
    return size.is_constant() && size != 0 && size.constant() % alignment == 0 &&
           size.constant() <= max_head_size;
  };
  const Attributes& at = node.attributes;
  return is_half(node.types[0].dtype) && node.types[0].rank() <= 5 && !at.zero_nan && at.cap == 0 &&
         !at.adds_fill && !node.operands[5] && !node.operands[6] &&
         (!node.operands[4] || at.fill == -HUGE_VAL) &&
         is_head_size(node.operands[0].shape().back()) && is_head_size(node.types[0].shape.back());
}

Value lower_library_op(Value value) {
  switch (value.op()) {
    case Op::dense: return lower_dense(value.node());
    case Op::matmul: return is_float(value.dtype()) ? Value() : widened_library_op(value);
    case Op::convolve: return lower_convolution(value.node());
    case Op::attention:
      return suits_cudnn(value.node()) ? Value() : attention_by_products(value.node());
    case Op::mask_peaks: return mask_peaks_by_reductions(value.node());
    default: return has_trait(value.op(), trait::library) ? widened_library_op(value) : Value();
  }
}

}  // namespace

Graph lower_gpu_library_ops(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    const Value lowered = lower_library_op(value);
    return lowered ? cast(lowered, value.dtype()) : lowered;
  });
}

}  // namespace supple
