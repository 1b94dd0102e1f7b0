// ATen's activation functions and softmaxes, with their backwards.
#include <cmath>
#include <numbers>

#include "formats/aten/call.h"
#include "ops/windows.h"

namespace supple::aten {
namespace {

using namespace ops;

/// A function of the first argument, which is widened on the way in and rounded on the way out.
Converter activation(Value (*function)(AtenCall&, Value)) {
  return [function](AtenCall& call) {
    return cast(function(call, widen(call.input())), call.input().dtype());
  };
}

/// The same for a backward, which takes the gradient and the argument that the forward saved.
Converter backward(AtenCall::Name saved, Value (*function)(AtenCall&, Value gradient, Value x)) {
  return [=](AtenCall& call) {
    const DType dtype = common_dtype(Values{call.input(), call.value(saved)});
    return cast(function(call, widen(call.input()), widen(call.value(saved))), dtype);
  };
}

Value elu(AtenCall& call, Value x) {
  const Value scale = call.value("scale", 1);
  return where(gt(x, 0), x * scale,
               expm1(x * call.value("input_scale", 1)) * (call.value("alpha", 1) * scale));
}

Value softplus_of(AtenCall& call, Value x) {
  const Value beta = call.value("beta", 1);
  return where(gt(x * beta, call.value("threshold", 20)), x, log1p(exp(x * beta)) / beta);
}

Value hard_sigmoid(Value x) { return clamp(x + 3, 0, 6) / 6; }

Value threshold(AtenCall& call) {
  const Value x = call.input();
  return where(le(x, cast(call.value("threshold"), x.dtype())),
               cast(call.value("value"), x.dtype()), x);
}

Value hardtanh(AtenCall& call) {
  const Value x = call.input();
  const auto bound = [&](AtenCall::Name name, int64_t fallback) {
    const Value given = clamp_bound(call, name, fallback < 0);
    return given ? given
                 : literal(call.graph(), x.dtype() == DType::u8 && fallback < 0 ? 0 : fallback);
  };
  return clamp(x, cast(bound("min_val", -1), x.dtype()), cast(bound("max_val", 1), x.dtype()));
}

Value prelu(Value x, Value weight) { return where(gt(x, 0), x, x * weight); }

Value glu(AtenCall& call, Value x) {
  const int64_t axis = call.axis(x, -1);
  const Expr half = sym::floor_div(size_along(x, axis), 2);
  require(x, half * 2, sym::Relation::equal, size_along(x, axis),
          "the axis must have an even size");
  return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
}

Value gelu_backward(AtenCall& call, Value gradient, Value x) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (call.text("approximate", "none") == "none") {
    const Value density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return gradient * (normal_cdf(x) + x * density);
  }
  constexpr double beta = sqrt2 * inv_sqrtpi;
  constexpr double kappa = 0.044715;
  const Value gate = tanh((x + x * x * x * kappa) * beta);
  const Value slope = (1 - gate * gate) * ((x * x * (3 * kappa) + 1) * beta);
  return gradient * ((gate + 1) * 0.5 + x * 0.5 * slope);
}

Converter softmax(Op op, bool zero_if_masked = false) {
  return [=](AtenCall& call) {
    Value x = call.input();
    x = cast(x, call.flag("half_to_float") ? DType::f32 : call.dtype().value_or(x.dtype()));
    const int64_t axis = call.axis(x);
    const Value rows = at_least_vector(x);
    Value y = apply(op, {rows}, {.axis = axis});
    if (zero_if_masked) y = where(eq(reduce(Op::reduce_max, rows, {axis}), -HUGE_VAL), 0, y);
    return reshape(y, x.shape());
  };
}

Converter softmax_backward(Value (*function)(Value gradient, Value y, int64_t axis)) {
  return [function](AtenCall& call) {
    const Value gradient = call.input();
    const Value result =
        function(widen(at_least_vector(gradient)), widen(at_least_vector(call.value("output"))),
                 call.axis(gradient));
    return reshape(cast(result, call.dtype("input_dtype").value_or(gradient.dtype())),
                   gradient.shape());
  };
}

}  // namespace

Converters activation_converters() {
  return {
      {"_log_softmax", softmax(Op::log_softmax)},
      {"_log_softmax_backward_data", softmax_backward([](Value g, Value y, int64_t axis) {
         return g - exp(y) * sum(g, {axis});
       })},
      {"_prelu_kernel", [](AtenCall& c) { return prelu(c.input(), c.value("weight")); }},
      {"_safe_softmax", softmax(Op::softmax, true)},
      {"_softmax", softmax(Op::softmax)},
      {"_softmax_backward_data", softmax_backward([](Value g, Value y, int64_t axis) {
         return y * (g - sum(g * y, {axis}));
       })},
      {"elu", activation(elu)},
      {"gelu",
       [](AtenCall& c) {
         return apply(Op::gelu, {c.input()}, {.approximate = c.text("approximate") == "tanh"});
       }},
      {"gelu_backward", backward("self", gelu_backward)},
      {"glu", activation(glu)},
      {"hardsigmoid", activation([](AtenCall&, Value x) { return hard_sigmoid(x); })},
      {"hardswish", activation([](AtenCall&, Value x) { return x * clamp(x + 3, 0, 6) / 6; })},
      {"hardtanh", hardtanh},
      {"leaky_relu",
       activation([](AtenCall& c, Value x) { return prelu(x, c.value("negative_slope", 0.01)); })},
      {"log_sigmoid", activation([](AtenCall&, Value x) { return -softplus(-x); })},
      {"log_softmax", softmax(Op::log_softmax)},
      {"mish", activation([](AtenCall&, Value x) { return x * tanh(log1p(exp(x))); })},
      {"prelu",
       [](AtenCall& c) {
         const Value x = c.input();
         const Value weight = c.value("weight");
         return prelu(x, x.rank() < 2 ? reshape(weight, {}) : per_channel(weight, x.rank()));
       }},
      {"relu6", [](AtenCall& c) { return clamp(c.input(), 0, 6); }},
      {"sigmoid_backward",
       backward("output", [](AtenCall&, Value g, Value y) { return g * (1 - y) * y; })},
      {"silu", activation([](AtenCall&, Value x) { return x / (exp(-x) + 1); })},
      {"silu_backward", backward("self",
                                 [](AtenCall&, Value g, Value x) {
                                   const Value gate = sigmoid(x);
                                   return g * gate * (x * (1 - gate) + 1);
                                 })},
      {"softmax", softmax(Op::softmax)},
      {"softplus", activation(softplus_of)},
      {"tanh_backward",
       backward("output", [](AtenCall&, Value g, Value y) { return g * (1 - y * y); })},
      {"threshold", threshold},
      {"threshold_backward",
       backward("self", [](AtenCall& c, Value g,
                           Value x) { return where(le(x, c.value("threshold")), 0, g); })},
  };
}

}  // namespace supple::aten
