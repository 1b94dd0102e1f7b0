// One step of the optimisers in `ai.onnx.preview.training`.
#include "formats/onnx/call.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// What a step reads for one tensor.
struct StepInputs {
  Value rate;
  Value count;  ///< Of the steps before, as f64.
  Value x;
  Value gradient;  ///< With that of the penalty on the norm.
  Values state;
};

/// The inputs are the rate, the count, all the tensors, all the gradients, and then each kind of
/// state for all. `update` gives one tensor and its state, and the outputs are in the same order.
Values optimizer_step(OnnxCall& call, size_t kinds_of_state,
                      FunctionRef<Values(const StepInputs&)> update) {
  const size_t kinds = 2 + kinds_of_state;
  if (call.input_count() < 2 + kinds || (call.input_count() - 2) % kinds != 0)
    fail("it takes 2 inputs and then {} for each tensor, not {}", kinds, call.input_count());
  const size_t tensors = (call.input_count() - 2) / kinds;
  const double penalty = call.real("norm_coefficient", 0);
  Values results(tensors * (kinds - 1));
  for (size_t i = 0; i < tensors; ++i) {
    const auto input = [&](size_t kind) { return call.input(2 + kind * tensors + i); };
    const Value x = input(0);
    StepInputs step{cast(reshape(call.input(0), {}), x.dtype()),
                    cast(reshape(call.input(1), {}), DType::f64), x, x * penalty + input(1)};
    for (size_t kind = 2; kind < kinds; ++kind) step.state.push_back(input(kind));
    for (size_t kind = 0; const Value result : update(step))
      results[kind++ * tensors + i] = cast(result, x.dtype());
  }
  return results;
}

Values adagrad(OnnxCall& call) {
  return optimizer_step(call, 1, [&](const StepInputs& step) {
    const Value squares = step.state[0] + step.gradient * step.gradient;
    const Value decay = cast(step.count * call.real("decay_factor", 0) + 1, step.x.dtype());
    const Value spread = sqrt(squares) + call.real("epsilon", 1e-6F);
    return Values{step.x - step.rate / decay * step.gradient / spread, squares};
  });
}

Values adam(OnnxCall& call) {
  const double alpha = call.real("alpha", 0.9F);
  const double beta = call.real("beta", 0.999F);
  return optimizer_step(call, 2, [&](const StepInputs& step) {
    const Value momentum = step.state[0] * alpha + step.gradient * (1 - alpha);
    const Value squares = step.state[1] * beta + step.gradient * step.gradient * (1 - beta);
    const Value correction = sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count));
    const Value rate = step.rate * cast(where(gt(step.count, 0), correction, 1), step.x.dtype());
    const Value next = step.x - rate * momentum / (sqrt(squares) + call.real("epsilon", 1e-6F));
    return Values{next * (1 - call.real("norm_coefficient_post", 0)), momentum, squares};
  });
}

Values momentum_step(OnnxCall& call) {
  const std::optional<double> alpha = call.real("alpha");
  const std::optional<double> beta = call.real("beta");
  if (!alpha || !beta) fail("it needs the attributes \"alpha\" and \"beta\"");
  const bool looks_ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return optimizer_step(call, 1, [&](const StepInputs& step) {
    const Value push = where(gt(step.count, 0), step.gradient * *beta, step.gradient);
    const Value momentum = step.state[0] * *alpha + push;
    const Value way = looks_ahead ? step.gradient + momentum * *alpha : momentum;
    return Values{step.x - step.rate * way, momentum};
  });
}

}  // namespace

Converters optimizer_converters() {
  return {
      {"ai.onnx.preview.training.Adagrad", adagrad},
      {"ai.onnx.preview.training.Adam", adam},
      {"ai.onnx.preview.training.Momentum", momentum_step},
  };
}

}  // namespace supple::onnx
