#include "formats/onnx/quantization.h"

#include "ir/infer.h"

namespace supple::onnx {
namespace {

using namespace ops;

bool is_one_number(Value parameter) { return element_count(parameter.shape()) == 1; }

void require_same_shape(Value parameter, const Shape& shape, FunctionRef<std::string()> reason) {
  if (parameter.shape().size() != shape.size()) fail("{}", reason());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    parameter.graph().require({sym::Relation::equal, parameter.shape()[axis], shape[axis]}, reason);
}

Value less_zero(const Quantized& operand, int64_t axis) {
  return dequantize(operand.codes, {}, per_line(operand.zero, operand.codes, axis, "zero point"));
}

}  // namespace

Value per_tensor(Value parameter, std::string_view what) {
  if (!parameter) return parameter;
  parameter.graph().require({sym::Relation::equal, element_count(parameter.shape()), 1}, [&] {
    return strformat("the {} must be one number, not {}", what, parameter.type());
  });
  return reshape(parameter, {});
}

Value per_axis(Value parameter, Value x, int64_t axis, std::string_view what) {
  if (!parameter || is_one_number(parameter)) return per_tensor(parameter, what);
  axis = normalize_axis(axis, x.rank());
  Shape shape(x.rank(), 1);
  shape[axis] = x.shape()[axis];
  require_same_shape(parameter, {shape[axis]}, [&] {
    return strformat("the {} {} does not fit axis {} of {}: it should be one number or [{}]", what,
                     parameter.type(), axis, x.type(), shape[axis]);
  });
  return reshape(parameter, std::move(shape));
}

Value per_line(Value parameter, Value matrices, int64_t axis, std::string_view what) {
  if (!parameter || is_one_number(parameter) || matrices.rank() < 2)
    return per_tensor(parameter, what);
  if (parameter.rank() == 1) return per_axis(parameter, matrices, axis, what);
  Shape shape = matrices.shape();
  shape.end()[axis == -1 ? -2 : -1] = 1;
  require_same_shape(parameter, shape, [&] {
    return strformat("the {} {} does not fit {}: it should be one number, [{}] or [{}]", what,
                     parameter.type(), matrices.type(), size_along(matrices, axis), join(shape));
  });
  return parameter;
}

Value per_block(Value parameter, Value x, Blocks blocks, std::string_view what) {
  if (!parameter) return parameter;
  Shape shape = x.shape();
  shape[blocks.axis] = sym::ceil_div(shape[blocks.axis], blocks.step);
  require_same_shape(parameter, shape, [&] {
    return strformat("the {} {} does not fit {} in blocks of {} on axis {}: it should be [{}]",
                     what, parameter.type(), x.type(), blocks.step, blocks.axis, join(shape));
  });
  return parameter;
}

Quantized quantize_dynamically(Value x) {
  if (x.dtype() != DType::f32) fail("it needs f32, not {}", x.type());
  const auto extreme = [&](Op op) { return apply(op, {x}, {.axes = first_axes(x.rank())}); };
  const Value low = min(extreme(Op::reduce_min), 0);
  const Value high = max(extreme(Op::reduce_max), 0);
  const Value scale = where(eq(high, low), 1, (high - low) / 255);
  const Value zero = cast(round(clamp(-low / scale, 0, 255)), DType::u8);
  return {quantize(x, scale, zero, range_of(DType::u8)), scale, zero};
}

Value integer_product(const Quantized& lhs, const Quantized& rhs) {
  const Value rows = less_zero(lhs, -2);
  return matmul(rows, less_zero(rhs, -1));
}

Value scaled_product(const Quantized& lhs, const Quantized& rhs) {
  const Value sums = cast(integer_product(lhs, rhs), DType::f32);
  const Value rows = cast(per_line(lhs.scale, lhs.codes, -2, "scale"), DType::f32);
  Value columns = cast(per_line(rhs.scale, rhs.codes, -1, "scale"), DType::f32);
  if (columns.rank() == 2) columns = flatten(columns);
  return reshape(sums * (rows * columns), sums.shape());
}

}  // namespace supple::onnx
