#include "passes/gpu/narrow_products.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/library.h"
#include "ops/math.h"

namespace supple {
namespace {

Value narrow_matmul(Value product) {
  for (const DType half : {DType::f16, DType::bf16}) {
    const Value lhs = constant_of(product.operand(0)) == nullptr
                          ? ops::narrowed(product.operand(0), half)
                          : Value();
    const Value rhs = lhs ? ops::narrowed(product.operand(1), half) : Value();
    if (rhs) return ops::apply(Op::dense, {lhs, rhs}, {.dtype = DType::f32});
  }
  return {};
}

Value narrow_attention(Value wide, DType half) {
  Values operands = wide.node().operands;
  for (Value& operand : operands) {
    if (!operand || operand.dtype() == DType::boolean) continue;
    operand = ops::narrowed(operand, half);
    if (!operand) return {};
  }
  return ops::apply(Op::attention, std::move(operands), wide.attributes());
}

Value narrow_convolution(Value wide, DType half) {
  const Value x = ops::narrowed(wide.operand(0), half);
  const Value filters = x ? ops::narrowed(wide.operand(1), half) : Value();
  if (!filters) return {};
  Attributes plain = wide.attributes();
  plain.low = -HUGE_VAL;
  plain.high = HUGE_VAL;
  const Value sums = ops::widen(ops::apply(Op::convolve, {x, filters}, plain));
  return ops::cast(ops::finish_convolution(sums, wide.operand(2), wide.attributes()), half);
}

/// `wide` is about to be rounded to `half`.
Value narrow_result(Value wide, DType half) {
  if (wide.op() == Op::convolve) return narrow_convolution(wide, half);
  if (wide.op() == Op::attention) return narrow_attention(wide, half);
  const Value base =
      has_trait(wide.op(), trait::view) ? narrow_result(wide.operand(0), half) : Value();
  return base ? ops::apply(wide.op(), {base}, wide.attributes()) : base;
}

}  // namespace

Graph narrow_products(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() == Op::matmul) return narrow_matmul(value);
    const bool rounds = value.op() == Op::cast && is_half(value.dtype());
    return rounds ? narrow_result(value.operand(0), value.dtype()) : Value();
  });
}

}  // namespace supple
