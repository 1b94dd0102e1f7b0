// ONNX's normalisations.
#include "formats/onnx/layers.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// Statistics are never narrower than f32, whatever is asked.
void check_stash_type(OnnxCall& call) {
  const int64_t stash = call.integer("stash_type", 1);
  if (stash != 1 && dtype_from_onnx(stash) != call.input(0).dtype())
    call.expect_default("stash_type", 1);
}

double epsilon_of(OnnxCall& call) { return call.real("epsilon", 1e-5F); }

Values layer_norm(OnnxCall& call) {
  check_stash_type(call);
  const Attributes at{.axis = call.axis(call.input(0).rank(), -1), .epsilon = epsilon_of(call)};
  Values results =
      call.graph()
          .add(Op::layer_norm, {call.input(0), call.input(1), call.optional_input(2)}, at)
          .results();
  for (Value& statistic : std::span(results).subspan(1))
    statistic = cast(statistic, dtype_from_onnx(call.integer("stash_type", 1)));
  return results;
}

Values rms_norm(OnnxCall& call) {
  check_stash_type(call);
  const Value x = call.input(0);
  const Values parts = normalize_by_rms(x, call.axis(x.rank(), -1), epsilon_of(call));
  return {cast(parts[0] * call.input(1), call.input(1).dtype()), parts[1]};
}

/// The first input, widened, as [batch, channels, ...].
Value images(OnnxCall& call) {
  if (call.input(0).rank() < 2) fail("it needs a batch of channels, not {}", call.input(0).type());
  return widen(call.input(0));
}

Value channels(OnnxCall& call, size_t position, Value x) {
  const Value vector = expect_shape(call.input(position), {x.shape()[1]}, "a vector of channels");
  return per_channel(cast(vector, x.dtype()), x.rank());
}

/// Each group of [batch, groups, ...] with a mean of 0 and a variance of 1.
Value standardized(OnnxCall& call, Value x) {
  if (x.rank() < 3) fail("it needs a batch of channels of positions, not {}", x.type());
  return apply(Op::layer_norm, {x}, {.axis = 2, .epsilon = epsilon_of(call)});
}

Value instance_norm(OnnxCall& call) {
  const Value x = images(call);
  const Value y = standardized(call, x) * channels(call, 1, x);
  return cast(y + channels(call, 2, x), call.input(0).dtype());
}

Value group_norm(OnnxCall& call) {
  check_stash_type(call);
  const Value x = images(call);
  const int64_t groups = call.count("num_groups");
  const Shape leading = {x.shape()[0], groups, sym::floor_div(x.shape()[1], groups)};
  Value y = standardized(call, reshape(x, joined({leading, std::span(x.shape()).subspan(2)})));
  // Before opset 21 the weights are for groups, not channels.
  if (call.opset() >= 21) y = reshape(y, x.shape());
  y = y * channels(call, 1, y);
  return cast(reshape(y + channels(call, 2, y), x.shape()), call.input(0).dtype());
}

Values batch_norm(OnnxCall& call) {
  call.expect_default("spatial", 1);
  const Value x = call.input(0).rank() == 1 ? unsqueeze(widen(call.input(0)), 1) : images(call);
  const double momentum = call.real("momentum", 0.9F);
  Value centre = channels(call, 3, x);
  Value variance = channels(call, 4, x);
  Values results(1);
  if (call.flag("training_mode")) {
    const Axes axes = ops::all_but_channels(x);
    const auto track = [&](Value& statistic, Value batch, size_t position) {
      const Value moved = std::exchange(statistic, batch) * momentum + batch * (1 - momentum);
      results.push_back(cast(flatten(moved), call.input(position).dtype()));
    };
    track(centre, mean(x, axes), 3);
    track(variance, mean((x - centre) * (x - centre), axes), 4);
  }
  const Value y = (x - centre) * (channels(call, 1, x) / sqrt(variance + epsilon_of(call)));
  results[0] =
      cast(reshape(y + channels(call, 2, x), call.input(0).shape()), call.input(0).dtype());
  return results;
}

Value mean_variance_norm(OnnxCall& call) {
  const Value x = widen(call.input(0));
  const Axes axes = sorted_axes(call.integers("axes").value_or(Axes{0, 2, 3}), x.rank());
  const auto [centre, variance] = Moments(x, axes);
  return cast((x - centre) / (sqrt(variance) + call.real("epsilon", 1e-9F)), call.input(0).dtype());
}

Value lp_norm(OnnxCall& call) {
  const Value x = widen(call.input(0));
  const Axes axes = {call.axis(x.rank(), -1)};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, not {}", p);
  const Value norm = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(where(eq(norm, 0), 0, x / norm), call.input(0).dtype());
}

Value local_response_norm(OnnxCall& call) {
  const Value x = channels_last(images(call));
  const int64_t size = call.count("size");
  const Value near =
      windows(x * x, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}}, full(x, {}, 0));
  const Value energy = apply(Op::reduce_sum, {near}, {.axes = {-1}}) *
                       (call.real("alpha", 1e-4F) / static_cast<double>(size));
  return cast(channels_first(x / pow(energy + call.real("bias", 1), call.real("beta", 0.75F))),
              call.input(0).dtype());
}

}  // namespace

Converters norm_converters() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
      // ONNX Runtime's name for it, which it writes in the standard domain.
      {"SimplifiedLayerNormalization", rms_norm},
  };
}

}  // namespace supple::onnx
