// ONNX's activation functions.
#include "formats/onnx/call.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The function gets the input widened, and its result is rounded once.
Converter activation(std::function<Value(OnnxCall&, Value)> function) {
  return [function = std::move(function)](OnnxCall& call) {
    return cast(function(call, widen(call.input(0))), call.input(0).dtype());
  };
}

Value gelu(OnnxCall& call, Value x) {
  return apply(Op::gelu, {x},
               {.approximate = call.choice("approximate", {"none", "tanh"}) == "tanh"});
}

Value swish(OnnxCall& call, Value x) { return x * sigmoid(x * call.real("alpha", 1)); }

Value elu(Value x, double alpha) { return where(gt(x, 0), x, expm1(x) * alpha); }

Value celu(OnnxCall& call, Value x) {
  const double alpha = call.real("alpha", 1);
  return max(x, 0) + min(expm1(x / alpha) * alpha, 0);
}

Value shrink(OnnxCall& call, Value x) {
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5F);
  return where(lt(x, -limit), x + bias, where(gt(x, limit), x - bias, 0));
}

Converter gated(Value (*gate)(OnnxCall&, Value)) {
  return activation([gate](OnnxCall& call, Value x) {
    return gate(call, x) * widen(expect_shape(call.alike_inputs(2)[1], x.shape(), "the value"));
  });
}

Converter along_axis(std::function<Value(Value, int64_t)> function) {
  return [function = std::move(function)](OnnxCall& call) {
    const Value x = call.input(0);
    // Before opset 13, all the axes from `axis` on count as one.
    const bool flattens = call.opset() < 13;
    const int64_t axis = call.axis(x.rank(), flattens ? 1 : -1);
    if (!flattens || axis == x.rank() - 1) return function(x, axis);
    return reshape(function(as_matrix(x, axis), 1), x.shape());
  };
}

Converter softmax(Op op) {
  return along_axis([op](Value x, int64_t axis) { return apply(op, {x}, {.axis = axis}); });
}

Value hardmax(Value x, int64_t axis) {
  const Value highest = apply(Op::argmax, {x}, {.axis = axis, .keep_dims = true});
  return cast(eq(positions(x, axis), highest), x.dtype());
}

}  // namespace

Converters activation_converters() {
  return {
      {"Celu", activation(celu)},
      {"Elu", activation([](OnnxCall& c, Value x) { return elu(x, c.real("alpha", 1)); })},
      {"GeGLU", gated(gelu)},
      {"Gelu", [](OnnxCall& c) { return gelu(c, c.input(0)); }},
      {"HardSigmoid", activation([](OnnxCall& c, Value x) {
         return clamp(x * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
       })},
      {"HardSwish",
       activation([](OnnxCall&, Value x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); })},
      {"Hardmax", along_axis(hardmax)},
      {"LeakyRelu", activation([](OnnxCall& c, Value x) {
         return where(lt(x, 0), x * c.real("alpha", 0.01F), x);
       })},
      {"LogSoftmax", softmax(Op::log_softmax)},
      {"Mish", activation([](OnnxCall&, Value x) { return x * tanh(softplus(x)); })},
      {"PRelu", activation([](OnnxCall& c, Value x) {
         return where(lt(x, 0), x * broadcast(widen(c.alike_inputs(2)[1]), x.shape()), x);
       })},
      {"Selu", activation([](OnnxCall& c, Value x) {
         return elu(x, c.real("alpha", 1.67326319F)) * c.real("gamma", 1.05070102F);
       })},
      {"Shrink", activation(shrink)},
      {"Softmax", softmax(Op::softmax)},
      {"Softplus", activation([](OnnxCall&, Value x) { return softplus(x); })},
      {"Softsign", activation([](OnnxCall&, Value x) { return x / (abs(x) + 1); })},
      {"SwiGLU", gated(swish)},
      {"Swish", activation(swish)},
      {"ThresholdedRelu",
       activation([](OnnxCall& c, Value x) { return where(gt(x, c.real("alpha", 1)), x, 0); })},
  };
}

}  // namespace supple::onnx
