// The ops from codes to codes. Each is its float op between a `dequantize` and a `quantize`.
#include "formats/onnx/quantization.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value dequantize_whole(Value codes, Value scale, Value zero) {
  const Value factor = widen(per_tensor(scale, "scale"));
  return dequantize(codes, factor, per_tensor(zero, "zero point"));
}

/// The floats of the input at `position`, which its scale and its zero point follow.
Value floats_at(OnnxCall& call, size_t position) {
  return dequantize_whole(call.input(position), call.input(position + 1),
                          call.optional_input(position + 2));
}

/// The same for matrices, whose rows (axis -2) or columns (-1) may have scales of their own.
Value matrices_at(OnnxCall& call, size_t position, int64_t axis) {
  const Value codes = call.input(position);
  const Value scale = widen(per_line(call.input(position + 1), codes, axis, "scale"));
  return dequantize(codes, scale,
                    per_line(call.optional_input(position + 2), codes, axis, "zero point"));
}

/// `y` in codes, by the scale at `position` and the zero point after it. With no zero point, they
/// have the dtype of the input at `like`.
Value codes_of(OnnxCall& call, Value y, size_t position, size_t like = 0) {
  const Value scale = widen(per_tensor(call.input(position), "scale"));
  const Value given = per_tensor(call.optional_input(position + 1), "zero point");
  const Value zero = given ? given : full(call.input(like), {}, 0);
  return quantize(y, scale, zero, range_of(zero.dtype()));
}

/// A standard op on the floats of input 0 and on `more`. The node may have its channels last.
Value on_floats(OnnxCall& call, std::string_view op, const Values& more = {}) {
  const bool is_last = call.flag("channels_last");
  Values inputs = {is_last ? move_axis(floats_at(call, 0), -1, 1) : floats_at(call, 0)};
  inputs.insert(inputs.end(), more.begin(), more.end());
  const Value y = call.convert_as(op, inputs).items[0].value;
  return is_last ? move_axis(y, 1, -1) : y;
}

Converter qlinear_unary(std::string_view op) {
  return [op](OnnxCall& call) { return codes_of(call, on_floats(call, op), 3); };
}

Converter qlinear_binary(Op op) {
  return [op](OnnxCall& call) {
    return codes_of(call, apply(op, {floats_at(call, 0), floats_at(call, 3)}), 6);
  };
}

/// A bias in i32, whose scale is the product of the scales at inputs 1 and 4.
Value float_bias(OnnxCall& call, size_t position) {
  const Value bias = call.optional_input(position);
  if (!bias) return bias;
  const Value scale = widen(per_tensor(call.input(1), "scale")) * widen(call.input(4));
  const Expr count = element_count(scale.shape());
  const Value codes = count != 1 && element_count(bias.shape()) == 1
                          ? broadcast(reshape(bias, {1}), {count})
                          : bias;
  return dequantize(codes, per_axis(flatten(scale), codes, -1, "scale"), {});
}

Value qlinear_conv(OnnxCall& call) {
  const Value codes = call.input(3);
  const Value scale = widen(per_axis(call.input(4), codes, 0, "scale"));
  const Value weight = dequantize(codes, scale, per_axis(call.input(5), codes, 0, "zero point"));
  return codes_of(call, on_floats(call, "Conv", {weight, float_bias(call, 8)}), 6);
}

Value qlinear_matmul(OnnxCall& call) {
  const Value lhs = matrices_at(call, 0, -2);
  return codes_of(call, matmul(lhs, matrices_at(call, 3, -1)), 6);
}

Value qlinear_gemm(OnnxCall& call) {
  const Value lhs = floats_at(call, 0);
  const Value rhs = matrices_at(call, 3, call.flag("transB") ? -2 : -1);
  Value bias = float_bias(call, 6);
  if (const double alpha = call.real("alpha", 1); bias && alpha != 1) bias = bias * alpha;
  const Value y = call.convert_as("Gemm", {lhs, rhs, bias}).items[0].value;
  return call.optional_input(7) ? codes_of(call, y, 7) : y;
}

Value qlinear_concat(OnnxCall& call) {
  Values pieces;
  for (size_t position = 2; position < call.input_count(); position += 3)
    pieces.push_back(floats_at(call, position));
  return codes_of(call, cat(std::move(pieces), call.integer("axis")), 0, 2);
}

Value qlinear_softmax(OnnxCall& call) {
  const Value x = floats_at(call, 0);
  const int64_t axis = call.axis(x.rank(), -1);
  // Before opset 13, a softmax spans all the axes from its own on.
  const Value y = call.integer("opset") < 13 ? apply(Op::softmax, {as_matrix(x, axis)}, {.axis = 1})
                                             : apply(Op::softmax, {x}, {.axis = axis});
  return codes_of(call, reshape(y, x.shape()), 3);
}

Value qlinear_where(OnnxCall& call) {
  return codes_of(call, apply(Op::where, {call.input(0), floats_at(call, 1), floats_at(call, 4)}),
                  7, 1);
}

/// Its five tables are inputs 2 to 6, their scales 8 to 12, and their zero points 13 to 17.
Results quantized_embed_layer_norm(OnnxCall& call) {
  Values inputs = {call.input(0), call.optional_input(1)};
  for (size_t position = 2; position < 7; ++position) {
    const Value codes = call.optional_input(position);
    inputs.push_back(
        codes ? dequantize_whole(codes, call.input(position + 6), call.input(position + 11))
              : codes);
  }
  inputs.push_back(call.optional_input(7));
  return call.convert_as("com.microsoft.EmbedLayerNormalization", inputs);
}

}  // namespace

Converters qlinear_converters() {
  return {
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"com.microsoft.QGemm", qlinear_gemm},
      {"com.microsoft.QLinearAdd", qlinear_binary(Op::add)},
      {"com.microsoft.QLinearAveragePool", qlinear_unary("AveragePool")},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearConv", qlinear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_unary("GlobalAveragePool")},
      {"com.microsoft.QLinearLeakyRelu", qlinear_unary("LeakyRelu")},
      {"com.microsoft.QLinearMul", qlinear_binary(Op::mul)},
      {"com.microsoft.QLinearReduceMean", qlinear_unary("ReduceMean")},
      {"com.microsoft.QLinearSigmoid", qlinear_unary("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", qlinear_softmax},
      {"com.microsoft.QLinearWhere", qlinear_where},
  };
}

}  // namespace supple::onnx
