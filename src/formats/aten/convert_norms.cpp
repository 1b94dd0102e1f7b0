// ATen's normalisations, and their backwards.
#include <algorithm>

#include "formats/aten/call.h"
#include "ops/windows.h"

namespace supple::aten {
namespace {

using namespace ops;

Axes last_axes(Value x, size_t count) {
  if (count > x.shape().size()) fail("{} has no last {} axes", x.type(), count);
  Axes axes = first_axes(x.rank());
  axes.erase(axes.begin(), axes.end() - static_cast<std::ptrdiff_t>(count));
  return axes;
}

/// An optional vector of channels, widened and shaped to broadcast against `x`.
Value channels(AtenCall& call, AtenCall::Name name, Value x) {
  const Value vector = call.optional(name);
  return vector ? per_channel(cast(vector, x.dtype()), x.rank()) : vector;
}

Value affine(Value x, Value weight, Value bias) {
  if (weight) x = x * weight;
  return bias ? x + bias : x;
}

/// Saved statistics have the dtype of the parameters if there are any, which may be the wider.
DType statistics_dtype(AtenCall& call) {
  for (const AtenCall::Name name : {"weight", "bias", "running_mean"}) {
    if (call.has(name)) return call.value(name).dtype();
  }
  return call.value("input").dtype();
}

/// The gradient of `x` through `normal = (x - mean) * scale`, given that of `normal`.
Value through_normalisation(Value gradient, Value normal, Value scale, const Axes& axes) {
  return (gradient - mean(gradient, axes) - normal * mean(gradient * normal, axes)) * scale;
}

/// The gradients of the input, the weight and the bias. Those that `output_mask` leaves out are
/// absent.
Values masked_gradients(AtenCall& call, Value of_input, Value gradient, Value normal,
                        const Axes& others, const Shape& parameter_shape) {
  const auto of_parameter = [&](Value terms) {
    return cast(reshape(sum(terms, others), parameter_shape), statistics_dtype(call));
  };
  Values results = {cast(of_input, call.value("input").dtype()), of_parameter(gradient * normal),
                    of_parameter(gradient)};
  const Axes wanted = call.integers("output_mask");
  for (size_t i = 0; i < results.size(); ++i) results[i] = wanted.at(i) != 0 ? results[i] : Value();
  return results;
}

Values layer_norm(AtenCall& call) {
  call.ignore({"cudnn_enable"});
  const Value x = call.input();
  const Shape shape = call.sizes("normalized_shape");
  const Axes axes = last_axes(x, shape.size());
  if (axes.empty()) fail("it has no axes to normalise");
  for (size_t i = 0; i < axes.size(); ++i) {
    require(x, x.shape()[axes[i]], sym::Relation::equal, shape[i],
            strformat("{} does not end in [{}]", x.type(), join(shape)));
  }
  const Values results =
      x.graph()
          .add(Op::layer_norm, {x, call.optional("weight"), call.optional("bias")},
               {.axis = axes[0], .epsilon = call.real("eps", 1e-5)})
          .results();
  // PyTorch gives an empty row a mean of 0.
  const Value centre = where(eq(size(x.graph(), element_count(shape)), 0), 0, results[1]);
  return {results[0], cast(centre, call.recorded_dtype(1, x.dtype())),
          cast(results[2], call.recorded_dtype(2, x.dtype()))};
}

Values layer_norm_backward(AtenCall& call) {
  const Value x = widen(call.value("input"));
  const Shape shape = call.sizes("normalized_shape");
  const Axes axes = last_axes(x, shape.size());
  const Value gradient = widen(call.input());
  const Value scale = widen(call.value("rstd"));
  const Value normal = (x - widen(call.value("mean"))) * scale;
  const Value weight = call.optional("weight");
  call.ignore({"bias"});
  const Value of_input =
      through_normalisation(weight ? gradient * widen(weight) : gradient, normal, scale, axes);
  return masked_gradients(call, of_input, gradient, normal, first_axes(x.rank() - std::ssize(axes)),
                          shape);
}

Values rms_norm(AtenCall& call) {
  const Value x = widen(call.input());
  const Axes axes = last_axes(x, call.sizes("normalized_shape").size());
  const double tiny = x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                              : std::numeric_limits<float>::epsilon();
  const Value scale = 1 / sqrt(mean(x * x, axes) + call.value("eps", tiny));
  return {cast(affine(x * scale, call.optional("weight"), {}), call.input().dtype()), scale};
}

/// A running statistic, moved towards that of this batch.
Value moved(AtenCall& call, AtenCall::Name name, Value towards) {
  const Value running = call.value(name);
  const Value momentum = call.value("momentum");
  return cast(widen(running) * (1 - momentum) + flatten(towards) * momentum, running.dtype());
}

Value unbiased(Value variance, Expr count) {
  return variance * (size(variance.graph(), count) / size(variance.graph(), count - 1));
}

enum class Mode : std::uint8_t { as_flagged, training, inference };

/// The results are the output, the saved mean and 1 / deviation, any reserve, and in the pure
/// forms the new running statistics.
Converter batch_norm(Mode mode, bool has_reserve = false, bool is_pure = false) {
  return [=](AtenCall& call) {
    call.ignore({"cudnn_enabled", "momentum"});
    const Value x = widen(call.input());
    const bool trains = mode == Mode::as_flagged ? call.flag("training") : mode == Mode::training;
    Value centre = channels(call, "running_mean", x);
    Value variance = channels(call, "running_var", x);
    Values running = {call.optional("running_mean"), call.optional("running_var")};
    if (trains) {
      const Axes axes = all_but_channels(x);
      const Moments moments(x, axes);
      centre = moments.centre;
      variance = moments.variance;
      if (running[0]) running[0] = moved(call, "running_mean", centre);
      if (running[1])
        running[1] = moved(call, "running_var", unbiased(variance, count_along(x, axes)));
      if (running[0] && !is_pure) call.update("running_mean", running[0]);
      if (running[1] && !is_pure) call.update("running_var", running[1]);
    }
    if (!centre || !variance) fail("inference needs running statistics");
    const Value scale = 1 / sqrt(variance + call.value("eps"));
    const Value weight = channels(call, "weight", x);
    const Value y = affine(x - centre, weight ? scale * weight : scale, channels(call, "bias", x));
    Values results = {cast(y, call.input().dtype())};
    for (const Value statistic : {centre, scale}) {
      const Value saved = cast(flatten(statistic), call.recorded_dtype(results.size(), x.dtype()));
      const bool is_read = call.node().results.size() > results.size();
      results.push_back(is_read ? slice(saved, 0, 0, call.recorded_shape(results.size()).at(0))
                                : saved);
    }
    if (has_reserve) results.push_back(cast(full(x, {0}, 0), DType::u8));
    results.insert(results.end(), running.begin(), running.end());
    return results;
  };
}

Values batch_norm_backward(AtenCall& call) {
  call.ignore(
      {"running_mean", "running_var", "save_mean", "save_invstd", "save_var", "eps", "reserve"});
  const Value x = widen(call.value("input"));
  const Value gradient = widen(call.input());
  const bool trained = call.flag("train") || call.flag("update");
  const Value centre = channels(call, trained ? "save_mean" : "running_mean", x);
  const Value scale = trained ? channels(call, call.has("save_var") ? "save_var" : "save_invstd", x)
                              : 1 / sqrt(channels(call, "running_var", x) + call.value("eps"));
  const Value normal = (x - centre) * scale;
  const Value gain = affine(scale, channels(call, "weight", x), {});
  const Axes axes = all_but_channels(x);
  const Value of_input =
      trained ? through_normalisation(gradient, normal, gain, axes) : gradient * gain;
  return masked_gradients(call, of_input, gradient, normal, axes, {size_along(x, 1)});
}

Value instance_norm(AtenCall& call) {
  call.ignore({"cudnn_enabled", "momentum"});
  const Value x = widen(call.input());
  Value centre = channels(call, "running_mean", x);
  Value variance = channels(call, "running_var", x);
  if (call.flag("use_input_stats")) {
    const Axes axes = last_axes(x, x.rank() - 2);
    const Moments moments(x, axes);
    if (centre) call.update("running_mean", moved(call, "running_mean", mean(moments.centre, {0})));
    if (variance) {
      const Value spread = mean(unbiased(moments.variance, count_along(x, axes)), {0});
      call.update("running_var", moved(call, "running_var", spread));
    }
    centre = moments.centre;
    variance = moments.variance;
  }
  if (!centre || !variance) fail("inference needs running statistics");
  const Value normal = (x - centre) * (1 / sqrt(variance + call.value("eps")));
  return cast(affine(normal, channels(call, "weight", x), channels(call, "bias", x)),
              call.input().dtype());
}

/// [batch, channels, ...] as [batch, groups, channels in a group, all the rest].
Value in_groups(AtenCall& call, Value x) {
  call.ignore({"N", "C", "HxW", "cudnn_enabled"});
  const Expr groups = call.size(call.has("group") ? "group" : "num_groups");
  const Expr rest = element_count(std::span(x.shape()).subspan(std::min<int64_t>(x.rank(), 2)));
  return reshape(widen(x),
                 {size_along(x, 0), groups, sym::floor_div(size_along(x, 1), groups), rest});
}

Value channels_in_groups(AtenCall& call, AtenCall::Name name, Value grouped) {
  const Value vector = call.optional(name);
  return vector
             ? reshape(cast(vector, grouped.dtype()), {grouped.shape()[1], grouped.shape()[2], 1})
             : vector;
}

Values group_norm(AtenCall& call) {
  const Value x = in_groups(call, call.input());
  const Moments moments(x, {2, 3});
  const Value scale = 1 / sqrt(moments.variance + call.value("eps", 1e-5));
  const Value y = affine((x - moments.centre) * scale, channels_in_groups(call, "weight", x),
                         channels_in_groups(call, "bias", x));
  const auto saved = [&](Value statistic) {
    return cast(reshape(statistic, {x.shape()[0], x.shape()[1]}),
                call.recorded_dtype(1, x.dtype()));
  };
  return {reshape(cast(y, call.input().dtype()), call.input().shape()), saved(moments.centre),
          saved(scale)};
}

Values group_norm_backward(AtenCall& call) {
  const Value input = call.value("input");
  const Value x = in_groups(call, input);
  const Value gradient = in_groups(call, call.input());
  const auto saved = [&](AtenCall::Name name) {
    return reshape(widen(call.value(name)), {x.shape()[0], x.shape()[1], 1, 1});
  };
  const Value scale = saved("rstd");
  const Value normal = (x - saved("mean")) * scale;
  const Value weighted = affine(gradient, channels_in_groups(call, "weight", x), {});
  const Value of_input =
      reshape(through_normalisation(weighted, normal, scale, {2, 3}), input.shape());
  return masked_gradients(call, of_input, gradient, normal, {0, 3}, {size_along(input, 1)});
}

}  // namespace

Converters norm_converters() {
  return {
      {"_batch_norm_no_update", batch_norm(Mode::inference, true)},
      {"_batch_norm_with_update", batch_norm(Mode::training, true)},
      {"_batch_norm_with_update_functional", batch_norm(Mode::training, true, true)},
      {"_fused_rms_norm", rms_norm},
      {"_native_batch_norm_legit", batch_norm(Mode::as_flagged)},
      {"_native_batch_norm_legit_functional", batch_norm(Mode::as_flagged, false, true)},
      {"_native_batch_norm_legit_no_training", batch_norm(Mode::inference)},
      {"batch_norm", batch_norm(Mode::as_flagged)},
      {"batch_norm_backward", batch_norm_backward},
      {"group_norm", group_norm},
      {"instance_norm", instance_norm},
      {"layer_norm", layer_norm},
      {"native_batch_norm", batch_norm(Mode::as_flagged)},
      {"native_batch_norm_backward", batch_norm_backward},
      {"native_group_norm", group_norm},
      {"native_group_norm_backward", group_norm_backward},
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward", layer_norm_backward},
      {"rms_norm", rms_norm},
  };
}

}  // namespace supple::aten
