// ONNX's ops that make tensors from nothing.
#include <algorithm>
#include <cmath>

#include "formats/onnx/call.h"
#include "formats/onnx/narrow_types.h"
#include "ir/promotion.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

std::vector<Datum> convert_constant(OnnxCall& call) {
  Graph& graph = call.graph();
  for (const char* name : {"value", "sparse_value"}) {
    const AttributeProto* given = call.attribute(name);
    if (given == nullptr) continue;
    if (!given->tensor) fail("the attribute {} must be a tensor", quote(given->name));
    return {load_datum(graph, *given->tensor, call.scope().session())};
  }
  const auto vector_of = [&](const auto& numbers, DType dtype) {
    return ops::constant(graph,
                         Tensor::borrow(dtype, {std::ssize(numbers)}, numbers.data()).clone());
  };
  if (const auto list = call.integers("value_ints")) return {vector_of(*list, DType::i64)};
  if (const auto list = call.reals("value_floats")) return {vector_of(*list, DType::f32)};
  if (const auto number = call.real("value_float"))
    return {ops::constant(graph, tensor_of(*number, DType::f32))};
  if (call.attribute("value_int") == nullptr) fail("only numbers are supported");
  return {ops::constant(graph, tensor_of(call.integer("value_int"), DType::i64))};
}

Values constant_of_shape(OnnxCall& call) {
  const Value fill =
      ops::constant(call.graph(), call.tensor("value").value_or(tensor_of(0.0, DType::f32)));
  return {ops::broadcast(ops::reshape(fill, {}), call.sizes(0, Sign::nonnegative))};
}

/// A float that is a whole constant or a cast size, as that integer.
std::optional<Expr> whole_number(Value value) {
  while (is_float(value.dtype()) && (value.op() == Op::cast || value.op() == Op::reshape))
    value = value.operand(0);
  if (const std::optional<Number> number = single_number(value)) {
    const Number whole = convert(*number, DType::i64);
    if (as_real(whole) == as_real(*number)) return std::get<int64_t>(whole);
  }
  const std::optional<Shape> known = ops::known_integers(value);
  return known && known->size() == 1 ? std::optional(known->front()) : std::nullopt;
}

/// The length of a range whose bounds depend on data.
Expr counted_length(const Values& bounds) {
  using namespace ops;
  const DType dtype = is_float(bounds[0].dtype()) ? DType::f64 : DType::i64;
  const Value distance = cast(bounds[1], dtype) - cast(bounds[0], dtype);
  const Value step = cast(bounds[2], dtype);
  return read_size(
      max(is_float(dtype) ? ceil(distance / step) : -floor_divide(-distance, step), 0));
}

Expr range_length(const Values& bounds) {
  const auto start = whole_number(bounds[0]);
  const auto limit = whole_number(bounds[1]);
  const auto step = whole_number(bounds[2]);
  if (start && limit && step && sym::provably_differ(*step, 0)) {
    const int64_t direction = sym::provably_less(0, *step) ? 1 : -1;
    return sym::max(sym::ceil_div((*limit - *start) * direction, *step * direction), 0);
  }
  std::vector<double> reals;
  for (const Value bound : bounds) {
    const std::optional<Number> number = single_number(bound);
    if (!number) return counted_length(bounds);
    reals.push_back(as_real(*number));
  }
  const double length = std::max(std::ceil((reals[1] - reals[0]) / reals[2]), 0.0);
  if (reals[2] == 0 || !(length < 1e18))
    fail("cannot count from {} to {} by {}", reals[0], reals[1], reals[2]);
  return static_cast<int64_t>(length);
}

Values range(OnnxCall& call) {
  call.expect_default("stash_type", 1);
  const Values bounds = call.alike_inputs(3);
  const DType dtype = is_float(bounds[0].dtype()) ? computed_in(bounds[0].dtype()) : DType::i64;
  const auto wide = [&](Value bound) { return ops::cast(ops::reshape(bound, {}), dtype); };
  const Value steps = ops::cast(ops::iota(call.graph(), range_length(bounds)), dtype);
  return {ops::cast(steps * wide(bounds[2]) + wide(bounds[0]), bounds[0].dtype())};
}

Value eye_like(OnnxCall& call) {
  const Value x = call.input(0, 2);
  const bool has_dtype = call.attribute("dtype") != nullptr;
  return ops::cast(ops::eq(ops::positions(x, 1) - ops::positions(x, 0), call.integer("k", 0)),
                   has_dtype ? dtype_from_onnx(call.integer("dtype")) : x.dtype());
}

}  // namespace

Converters creation_converters() {
  return {
      {"Constant", convert_constant},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"Range", range},
  };
}

}  // namespace supple::onnx
