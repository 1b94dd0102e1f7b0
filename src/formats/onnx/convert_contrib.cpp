// The ops that ONNX Runtime's optimiser writes into transformer models.
#include "formats/onnx/layers.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value plus_optional(Value x, Value bias) { return bias ? x + bias : x; }

void refuse_inputs_from(const Call& call, size_t first) {
  for (size_t position = first; position < call.data().size(); ++position) {
    if (call.optional_input(position)) fail("input {} is not supported", position);
  }
}

std::optional<double> scale_of(Call& call) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// The mask gives each row's end, or its end and then its start, or a flag for each key or score.
void apply_masks(Call& call, Attention& attention, Value mask, Expr past_length) {
  Graph& graph = call.graph();
  const double filter = call.real("mask_filter_value", -10000);
  const Value key = attention.key_positions();
  const Expr batch = attention.q.shape()[0];
  if (call.flag("unidirectional")) {
    attention.keep_only(le(key, attention.query_positions(size(graph, past_length))));
  }
  if (!mask) return;
  if (mask.rank() > 3 || mask.rank() == 0) fail("the mask {} is not supported", mask.type());
  Value is_seen;
  if (mask.rank() == 1) {
    const auto bounds = [&](Expr first) {
      return reshape(slice(mask, 0, first, batch), {batch, 1, 1, 1});
    };
    const bool has_starts = mask.shape()[0] == 2 * batch;
    if (!has_starts) mask = expect_shape(mask, {batch}, "the mask");
    is_seen = has_starts ? lt(key, bounds(0)) & ge(key, bounds(batch)) : lt(key, bounds(0));
  } else {
    is_seen = gt(unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1), 0);
  }
  attention.add_bias(where(is_seen, 0, full(attention.q, {}, filter)));
}

Values packed_attention(Call& call) {
  refuse_inputs_from(call, 6);
  call.expect_default("do_rotary", 0);
  call.expect_default("past_present_share_buffer", 0);
  const Value all =
      plus_optional(matmul(call.input(0, 3), call.input(1, 2)), call.optional_input(2));
  Shape widths(3, sym::floor_div(all.shape()[2], 3));
  if (const std::optional<Axes> given = call.integers("qkv_hidden_sizes"))
    widths.assign(given->begin(), given->end());
  if (widths.size() != 3) fail("qkv_hidden_sizes has {} entries", widths.size());
  const Value past = call.optional_input(4) ? call.input(4, 5) : Value();
  Values parts;
  Expr start = 0;
  for (int64_t i = 0; i < 3; start = start + widths[i++]) {
    const Value part = split_heads(slice(all, 2, start, widths[i]), call.count("num_heads"));
    parts.push_back(i > 0 && past ? appended(select(past, 0, i - 1), part) : part);
  }
  Attention attention{parts[0], parts[1], parts[2], scale_of(call)};
  attention.add_bias(call.optional_input(5));
  apply_masks(call, attention, call.optional_input(3), past ? past.shape()[3] : 0);
  Values results = {merge_heads(attention.result())};
  if (call.wants(1)) results.push_back(stack({parts[1], parts[2]}, 0));
  return results;
}

Values multi_head_attention(Call& call) {
  refuse_inputs_from(call, 8);
  Values parts;
  Expr start = 0;
  for (size_t i = 0; i < 3; ++i) {
    Value part = call.input(i);
    if (const Value bias = call.optional_input(3); bias && part.rank() == 3) {
      part = part + slice(bias, 0, start, part.shape()[2]);
      start = start + part.shape()[2];
    }
    part = split_heads(part, call.count("num_heads"));
    parts.push_back(i == 0 ? part : appended(call.optional_input(5 + i), part));
  }
  Attention attention{parts[0], parts[1], parts[2], scale_of(call)};
  attention.add_bias(call.optional_input(5));
  const Value past = call.optional_input(6);
  apply_masks(call, attention, call.optional_input(4), past ? past.shape()[2] : 0);
  return {merge_heads(attention.result()), parts[1], parts[2]};
}

/// Queries, keys and values, with their heads split.
Values grouped_heads(Call& call) {
  const int64_t heads = call.count("num_heads");
  const int64_t key_heads = call.count("kv_num_heads");
  if (call.optional_input(1)) {
    return {split_heads(call.input(0, 3), heads), split_heads(call.input(1, 3), key_heads),
            split_heads(call.input(2, 3), key_heads)};
  }
  const Value all = split_heads(call.input(0, 3), checked_add(heads, checked_mul(2, key_heads)));
  return {slice(all, 1, 0, heads), slice(all, 1, heads, key_heads),
          slice(all, 1, heads + key_heads, key_heads)};
}

/// A cache of `length` places: the past up to each row's `offset`, the new entries, and zeros.
Value updated_cache(Value past, Value entries, Value offset, Expr length) {
  Graph& graph = entries.graph();
  const Value place = reshape(iota(graph, length), {length, 1});
  const Value is_new = ge(place, offset) & lt(place - offset, size(graph, entries.shape()[2]));
  const Value fresh = apply(Op::gather, {entries, positions(entries, 0), positions(entries, 1),
                                         where(is_new, place - offset, 0), positions(entries, 3)});
  if (!past) return where(is_new, fresh, 0);
  const Value grown = pad(past, 2, 0, length - past.shape()[2], full(past, {}, 0));
  return where(is_new, fresh, where(lt(place, offset), grown, 0));
}

Values group_query_attention(Call& call) {
  refuse_inputs_from(call, 11);
  call.expect_default("qk_output", 0);
  if (call.integer("smooth_softmax", 0) == 1) fail("smooth_softmax is not supported");
  Graph& graph = call.graph();
  Values parts = grouped_heads(call);
  const Expr batch = parts[0].shape()[0];
  const Value count = size(graph, parts[0].shape()[2]);
  const Expr total = call.size(6, Sign::nonnegative);
  const Value lengths = reshape(cast(call.input(5), DType::i64), {batch, 1, 1, 1}) + 1;
  // A first prompt may be padded at its end, so its rows all start at 0.
  const Value offset = where(eq(size(graph, total), count), 0, lengths - count);
  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const Value places = call.optional_input(9)
                             ? call.input(9, 2)
                             : reshape(offset, {batch, 1}) + iota(graph, parts[0].shape()[2]);
    for (Value& part : std::span(parts).first(2)) {
      part = rotate(part, take(call.input(7, 2), 0, places), take(call.input(8, 2), 0, places),
                    is_interleaved);
    }
  }
  const Value past = call.optional_input(3) ? call.input(3, 4) : Value();
  const Expr length = past ? sym::max(past.shape()[2], total) : total;
  Attention attention{parts[0], updated_cache(past, parts[1], offset, length),
                      updated_cache(past ? call.input(4, 4) : past, parts[2], offset, length),
                      scale_of(call), call.real("softcap", 0)};
  const Value key = attention.key_positions();
  const Value query = attention.query_positions(offset);
  attention.keep_only(le(key, query) & lt(key, lengths));
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0)
    attention.keep_only(lt(query - key, window));
  if (const Value bias = call.optional_input(10))
    attention.add_bias(pad(bias, -1, 0, length - size_along(bias, -1), full(bias, {}, 0)));
  return {merge_heads(attention.result()), attention.k, attention.v};
}

Value contrib_rotary_embedding(Call& call) {
  call.expect_default("is_packed_batching", 0);
  if (call.real("scale", 1) != 1) fail("a scale is not supported");
  call.attribute("rotary_embedding_dim");  // The tables' width says the same.
  const Value x = call.input(0);
  int64_t heads = call.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3) {
    const int64_t depth = 2 * fixed(call.input(2, 2).shape()[1], "the tables' width");
    heads = fixed(x.shape()[2], "the hidden size") / std::max<int64_t>(depth, 1);
  }
  const Value split = split_heads(x, heads);
  Value places = call.input(1);
  if (element_count(places.shape()) == 1)  // It is that of the first token.
    places = reshape(places, {1, 1}) + iota(call.graph(), split.shape()[2]);
  const Value turned = rotate(split, take(call.input(2, 2), 0, places),
                              take(call.input(3, 2), 0, places), call.flag("interleaved"));
  return x.rank() == 4 ? turned : merge_heads(turned);
}

Values normalized(Call& call, Value x, Value weight, Value bias) {
  return call.graph()
      .add(Op::layer_norm, {x, weight, bias}, {.axis = -1, .epsilon = call.real("epsilon", 1e-12F)})
      .results();
}

Values skip_layer_norm(Call& call) {
  const Value sum = plus_optional(call.input(0), call.optional_input(4)) + call.input(1);
  Values results = normalized(call, sum, call.input(2), call.optional_input(3));
  results.push_back(sum);
  return results;
}

Values skip_rms_norm(Call& call) {
  const Value sum = plus_optional(call.input(0), call.optional_input(3)) + call.input(1);
  const Values parts = normalize_by_rms(sum, sum.rank() - 1, call.real("epsilon", 1e-12F));
  return {parts[0] * call.input(2), full(parts[1], parts[1].shape(), 0), parts[1], sum};
}

Values embed_layer_norm(Call& call) {
  call.attribute("mask_index_type");
  const Value ids = call.input(0, 2);
  const Value places = call.optional_input(8) ? call.input(8) : positions(ids, 1);
  Value sum = take(call.input(2), 0, ids) + take(call.input(3), 0, places);
  if (call.optional_input(1)) sum = sum + take(call.input(4), 0, call.input(1));
  const Value mask = call.optional_input(7);
  const Value lengths =
      mask ? apply(Op::reduce_sum, {eq(mask, 1)}, {.axes = {1}}) : full(ids, {ids.shape()[0]}, 0);
  return {normalized(call, sum, call.input(5), call.input(6))[0], cast(lengths, DType::i32), sum};
}

Converter bias_gelu(bool approximate) {
  return [approximate](Call& call) {
    return apply(Op::gelu, {plus_optional(call.input(0), call.optional_input(1))},
                 {.approximate = approximate});
  };
}

Value fused_matmul(Call& call) {
  call.expect_default("transBatchA", 0);
  call.expect_default("transBatchB", 0);
  const auto operand = [&](size_t position, std::string_view transposed) {
    const Value x = call.input(position);
    return call.flag(transposed) && x.rank() > 1 ? transpose(x) : x;
  };
  const Value lhs = operand(0, "transA");
  return matmul(lhs, operand(1, "transB")) * call.real("alpha", 1);
}

}  // namespace

Converters contrib_converters() {
  return {
      {"com.microsoft.Attention", packed_attention},
      {"com.microsoft.BiasGelu", bias_gelu(false)},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", bias_gelu(true)},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.Gelu", bias_gelu(false)},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QuickGelu",
       [](Call& c) { return c.input(0) * sigmoid(c.input(0) * c.real("alpha", 1.702F)); }},
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
  };
}

}  // namespace supple::onnx
