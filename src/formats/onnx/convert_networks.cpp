// ONNX's layers: products, softmax, norms and attention.
#include <cmath>

#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ir/promotion.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using ops::apply;
using ops::cast;

Values gemm(Call& call) {
  const auto matrix = [&](size_t position, std::string_view transposed) {
    const Value x = call.input(position);
    // From opset 29 on, the first operand may have any rank, as a linear layer's input does.
    if (x.rank() != 2 && (position > 0 || call.opset() < 29))
      fail("it needs matrices, not {}", x.type());
    const bool turns = call.flag(transposed) && x.rank() > 1;
    return cast(turns ? ops::transpose(x) : x, computed_in(x.dtype()));
  };
  const auto scaled = [](Value x, double factor) { return factor == 1 ? x : x * factor; };
  const Value lhs = matrix(0, "transA");
  Value result = scaled(ops::matmul(lhs, matrix(1, "transB")), call.real("alpha").value_or(1));
  const double beta = call.real("beta").value_or(1);
  if (const Value bias = call.optional_input(2); bias && beta != 0) {
    const Shape shape = result.shape();
    result = result + scaled(cast(bias, lhs.dtype()), beta);
    if (result.shape() != shape)
      result = ops::broadcast(result, shape);  // The bias cannot grow it.
  }
  return {cast(result, call.input(0).dtype())};
}

Converter softmax(Op op) {
  return [op](Call& call) {
    const Value x = call.input(0);
    // Before opset 13, all the axes from `axis` on count as one.
    const bool flattens = call.opset() < 13;
    const int64_t axis = normalize_axis(call.integer("axis", flattens ? 1 : -1), x.rank());
    if (!flattens || axis == x.rank() - 1) return Values{apply(op, {x}, {.axis = axis})};
    return Values{ops::reshape(apply(op, {as_matrix(x, axis)}, {.axis = 1}), x.shape())};
  };
}

Attributes norm_attributes(Call& call) {
  // Statistics are never narrower than f32, whatever is asked.
  if (call.integer("stash_type", 1) != 1 &&
      dtype_from_onnx(call.integer("stash_type")) != call.input(0).dtype()) {
    call.expect_default("stash_type", 1);
  }
  return {.axis = normalize_axis(call.integer("axis", -1), call.input(0).rank()),
          .epsilon = call.real("epsilon").value_or(1e-5F)};
}

Values layer_norm(Call& call) {
  const Attributes at = norm_attributes(call);
  Values results =
      call.graph()
          .add(Op::layer_norm, {call.input(0), call.input(1), call.optional_input(2)}, at)
          .results();
  for (Value& statistic : std::span(results).subspan(1))
    statistic = cast(statistic, dtype_from_onnx(call.integer("stash_type", 1)));
  return results;
}

Values instance_norm(Call& call) {
  const Value x = call.input(0);
  if (x.rank() < 3) fail("it needs a batch of channels of positions, not {}", x.type());
  const DType wide = computed_in(x.dtype());
  const Attributes at = {.axis = 2, .epsilon = call.real("epsilon").value_or(1e-5F)};
  const Value normalized =
      call.graph().add(Op::layer_norm, {cast(x, wide), {}, {}}, at).results()[0];
  const auto channels = [&](size_t position) {
    return ops::per_channel(cast(call.input(position), wide), x.rank());
  };
  return {cast(normalized * channels(1) + channels(2), x.dtype())};
}

Values rms_norm(Call& call) {
  const Attributes at = norm_attributes(call);
  const Value x = cast(call.input(0), computed_in(call.input(0).dtype()));
  Axes axes = first_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + at.axis);
  const Value power = apply(Op::mean, {x * x}, {.axes = axes, .keep_dims = true});
  const Value normalized = x * (1 / apply(Op::sqrt, {power + at.epsilon}));
  return {cast(cast(normalized, call.input(0).dtype()) * call.input(1), call.input(1).dtype())};
}

Values dropout(Call& call) {
  call.attribute("ratio");
  call.attribute("seed");
  if (const Value training = call.optional_input(2);
      training && single_number(training) != Number(int64_t{0})) {
    fail("training mode is not supported");
  }
  const Value kept = ops::constant(call.graph(), tensor_of(int64_t{1}, DType::boolean));
  return {call.input(0), ops::broadcast(kept, call.input(0).shape())};
}

/// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
Value with_heads(Call& call, size_t position, std::string_view count_name) {
  const Value x = call.input(position);
  const int64_t heads = call.integer(count_name, 0);
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1) fail("cannot split {} into {} heads", x.type(), heads);
  const Shape& shape = x.shape();
  return ops::permute(ops::reshape(x, {shape[0], shape[1], heads, sym::floor_div(shape[2], heads)}),
                      {0, 2, 1, 3});
}

/// Repeats each head of keys or values for its group of queries.
Value for_each_query_head(Value x, Expr heads) {
  const Shape& shape = x.shape();
  if (shape[1] == heads) return x;
  x.graph().require({sym::Relation::at_most, 1, shape[1]}, [] { return "there are no key heads"; });
  const Shape grouped = {shape[0], shape[1], sym::floor_div(heads, shape[1]), shape[2], shape[3]};
  return ops::reshape(ops::broadcast(ops::unsqueeze(x, 2), grouped),
                      {shape[0], heads, shape[2], shape[3]});
}

Values attention(Call& call) {
  call.expect_default("left_window_size", -1);
  call.expect_default("right_window_size", -1);
  call.expect_default("qk_matmul_output_mode", 0);
  call.expect_default("softmax_precision", 1);
  if (call.real("softcap").value_or(0) != 0) fail("softcap is not supported yet");
  if (call.optional_input(4) || call.optional_input(5) || call.optional_input(6))
    fail("a key cache is not supported yet");
  const Value q = with_heads(call, 0, "q_num_heads");
  const Value k = for_each_query_head(with_heads(call, 1, "kv_num_heads"), q.shape()[1]);
  const Value v = for_each_query_head(with_heads(call, 2, "kv_num_heads"), q.shape()[1]);
  const std::optional<double> scale = call.real("scale");
  if (!scale && !q.shape()[3].is_constant()) fail("the head size of {} must be fixed", q.type());

  const Value mask = call.optional_input(3);
  Value keep = mask && mask.dtype() == DType::boolean ? mask : Value();
  const Value bias = mask && !keep ? cast(mask, q.dtype()) : Value();
  if (mask && mask.rank() > 0) {
    call.graph().require({sym::Relation::equal, mask.shape().back(), k.shape()[2]}, [&] {
      return strformat("the mask {} must cover the keys {}", mask.type(), k.type());
    });
  }
  if (call.flag("is_causal")) {
    const Value is_past =
        ops::binary(Op::le, ops::transpose(ops::positions(k, 2)), ops::positions(q, 2));
    keep = keep ? ops::binary(Op::bit_and, keep, is_past) : is_past;
  }
  const Value heads = apply(Op::attention, {q, k, v, bias, keep},
                            {.scale = scale ? *scale : 1 / std::sqrt(q.shape()[3].constant()),
                             .fill = -INFINITY,
                             .zero_masked = true});
  if (call.input(0).rank() == 4) return {heads};
  const Shape& shape = heads.shape();
  return {
      ops::reshape(ops::permute(heads, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]})};
}

}  // namespace

Converters network_converters() {
  return {
      {"Attention", attention},
      {"Dropout", dropout},
      {"Gemm", gemm},
      {"InstanceNormalization", instance_norm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", softmax(Op::log_softmax)},
      {"MatMul", [](Call& call) { return Values{ops::matmul(call.input(0), call.input(1))}; }},
      {"RMSNormalization", rms_norm},
      {"Softmax", softmax(Op::softmax)},
  };
}

}  // namespace supple::onnx
