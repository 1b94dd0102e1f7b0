// The ops that quantise and dequantise, and the products of integers.
#include "formats/onnx/narrow_types.h"
#include "formats/onnx/quantization.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The scale and the zero point of a `QuantizeLinear` or a `DequantizeLinear`, fitted to input 0.
struct LinearMap {
  explicit LinearMap(OnnxCall& call) : scale(call.input(1)), zero(call.optional_input(2)) {
    const Value x = call.input(0);
    const int64_t axis = call.integer("axis", 1);
    const int64_t block = call.integer("block_size", 0);
    if (block < 0) fail("block_size cannot be {}", block);
    if (block > 0 && scale.rank() > 0) blocks = {call.axis(x.rank(), 1), block};
    const auto fit = [&](Value parameter, std::string_view what) {
      if (scale.rank() == 0) return per_tensor(parameter, what);
      return block > 0 ? per_block(parameter, x, blocks, what) : per_axis(parameter, x, axis, what);
    };
    scale = fit(scale, "scale");
    zero = fit(zero, "zero point");
  }

  Value scale;
  Value zero;
  Blocks blocks;
};

/// The dtype that an attribute names, if it is given.
DType stated_dtype(OnnxCall& call, std::string_view name, DType fallback) {
  const int64_t stated = call.integer(name, 0);
  return stated == 0 ? fallback : dtype_from_onnx(stated);
}

/// The number 0, as codes of this type hold it.
Datum zero_of(Graph& graph, int64_t data_type) {
  const NarrowType* type = find_narrow_type(data_type);
  if (type == nullptr) return constant(graph, tensor_of(int64_t{0}, dtype_from_onnx(data_type)));
  return {constant(graph, tensor_of(-type->offset, type->held_in)), type};
}

std::vector<Datum> quantize_linear(OnnxCall& call) {
  call.attribute("saturate");  // It applies only to floats, which are refused.
  const LinearMap map(call);
  const int64_t stated = call.integer("output_dtype", 0);
  const Datum zero = map.zero
                         ? Datum(map.zero, call.datum(2).narrow)
                         : zero_of(call.graph(), stated != 0 ? stated : dtype_to_onnx(DType::u8));
  if (stated != 0 && type_name(stated) != type_name(zero))
    fail("output_dtype is {}, but the zero point is {}", type_name(stated), type_name(zero));
  if (!is_integer(zero.value.dtype()) || size_of(zero.value.dtype()) > 4)
    fail("quantising to {} is not supported", type_name(zero));
  const DType precision =
      stated_dtype(call, "precision", is_float(map.scale.dtype()) ? map.scale.dtype() : DType::f64);
  const CodeRange range =
      zero.narrow != nullptr ? zero.narrow->range() : range_of(zero.value.dtype());
  return {{quantize(cast(call.input(0), precision), cast(map.scale, precision), zero.value, range,
                    map.blocks),
           zero.narrow}};
}

Value dequantize_linear(OnnxCall& call) {
  const Datum& codes = call.datum(0);
  auto [scale, zero, blocks] = LinearMap(call);
  if (zero && type_name(call.datum(2)) != type_name(codes))
    fail("the zero point is {}, but the codes are {}", type_name(call.datum(2)), type_name(codes));
  const DType dtype = stated_dtype(call, "output_dtype", scale.dtype());
  if (dtype != scale.dtype()) scale = widen(scale);
  if (codes.narrow != nullptr && codes.narrow->decode != nullptr) {
    const Value x = zero ? codes.value - for_each_code(zero, codes.value, blocks) : codes.value;
    return cast(x * widen(for_each_code(scale, x, blocks)), dtype);
  }
  if (!zero && codes.narrow != nullptr && codes.narrow->offset != 0)
    zero = zero_of(call.graph(), codes.narrow->data_type).value;
  return cast(dequantize(codes.value, scale, zero, blocks), dtype);
}

Values dynamic_quantize_linear(OnnxCall& call) {
  const auto [codes, scale, zero] = quantize_dynamically(call.input(0));
  return {codes, scale, zero};
}

Value matmul_integer(OnnxCall& call) {
  return integer_product({call.input(0), {}, call.optional_input(2)},
                         {call.input(1), {}, call.optional_input(3)});
}

Results conv_integer(OnnxCall& call) {
  const Value x = dequantize(call.input(0), {}, per_tensor(call.optional_input(2), "zero point"));
  const Value weight = call.input(1);
  const Value zero = per_axis(call.optional_input(3), weight, 0, "zero point");
  return call.convert_as("Conv", {x, dequantize(weight, {}, zero)});
}

Value biased_product(const Quantized& lhs, const Quantized& rhs, Value bias) {
  const Value y = scaled_product(lhs, rhs);
  return bias ? y + expect_shape(cast(bias, DType::f32), {size_along(y, -1)}, "the bias") : y;
}

Value dynamic_quantize_matmul(OnnxCall& call) {
  return biased_product(quantize_dynamically(call.input(0)),
                        {call.input(1), call.input(2), call.optional_input(3)},
                        call.optional_input(4));
}

Value matmul_integer_to_float(OnnxCall& call) {
  return cast(biased_product({call.input(0), call.input(2), call.optional_input(4)},
                             {call.input(1), call.input(3), call.optional_input(5)},
                             call.optional_input(6)),
              call.input(2).dtype());
}

}  // namespace

Converters quantization_converters() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace supple::onnx
