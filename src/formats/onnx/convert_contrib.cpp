// The ops that ONNX Runtime's optimiser writes into transformer models.
#include "formats/onnx/layers.h"
#include "formats/onnx/quantization.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value plus_optional(Value x, Value bias) { return bias ? x + bias : x; }

std::optional<double> scale_of(OnnxCall& call) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// Which keys a mask of bounds leaves. It has each row's end. Then come either each row's start, or
/// 2 * batch + 2 running sums that say nothing more.
Value within_bounds(Value key, Value mask, Expr batch) {
  Graph& graph = mask.graph();
  const Expr count = mask.shape()[0];
  graph.require(
      {sym::Relation::equal, (count - batch) * (count - 2 * batch) * (count - 3 * batch - 2), 0},
      [&] { return strformat("the mask {} does not suit a batch of {}", mask.type(), batch); });
  const auto bounds = [&](Expr first) {
    return reshape(slice(mask, 0, first, batch), {batch, 1, 1, 1});
  };
  if (count == batch) return lt(key, bounds(0));
  const Value has_starts = eq(size(graph, count), size(graph, 2 * batch));
  return lt(key, bounds(0)) & ge(key, where(has_starts, bounds(count - batch), 0));
}

/// The mask gives bounds, or a flag for each key or score.
void apply_masks(OnnxCall& call, Attention& attention, Value mask, Expr past_length) {
  Graph& graph = call.graph();
  const double filter = call.real("mask_filter_value", -10000);
  const Value key = attention.key_positions();
  if (call.flag("unidirectional")) {
    const Value query = attention.query_positions(size(graph, past_length));
    const Expr end = past_length + attention.q.shape()[2];
    // Where there are more new keys than queries, the last query sees them all.
    attention.keep_only(end == attention.k.shape()[2]
                            ? le(key, query)
                            : le(key, query) | eq(query, size(graph, end - 1)));
  }
  if (!mask) return;
  if (mask.rank() > 3 || mask.rank() == 0) fail("the mask {} is not supported", mask.type());
  const Value is_seen = mask.rank() == 1
                            ? within_bounds(key, mask, attention.q.shape()[0])
                            : gt(unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1), 0);
  attention.add_bias(where(is_seen, 0, full(attention.q, {}, filter)));
}

/// Attention on queries, keys and values that lie side by side in `all`.
Values attend_packed(OnnxCall& call, Value all, Value mask, Value past, Value bias) {
  call.expect_default("do_rotary", 0);
  call.attribute("rotary_embedding_dim");  // It applies only with that.
  call.expect_default("past_present_share_buffer", 0);
  Shape widths(3, sym::floor_div(all.shape()[2], 3));
  if (const std::optional<Axes> given = call.integers("qkv_hidden_sizes"))
    widths.assign(given->begin(), given->end());
  if (widths.size() != 3) fail("qkv_hidden_sizes has {} entries", widths.size());
  Values parts;
  Expr start = 0;
  for (int64_t i = 0; i < 3; start = start + widths[i++]) {
    const Value part = split_heads(slice(all, 2, start, widths[i]), call.count("num_heads"));
    parts.push_back(i > 0 && past ? appended(select(past, 0, i - 1), part) : part);
  }
  Attention attention{parts[0], parts[1], parts[2], scale_of(call)};
  attention.add_bias(bias);
  apply_masks(call, attention, mask, past ? past.shape()[3] : 0);
  Values results = {merge_heads(attention.result())};
  if (call.wants(1)) results.push_back(stack({parts[1], parts[2]}, 0));
  return results;
}

Values packed_attention(OnnxCall& call) {
  const Value all =
      plus_optional(matmul(call.input(0, 3), call.input(1, 2)), call.optional_input(2));
  return attend_packed(call, all, call.optional_input(3),
                       call.optional_input(4) ? call.input(4, 5) : Value(), call.optional_input(5));
}

Values quantized_attention(OnnxCall& call) {
  const Value product = scaled_product({call.input(0, 3), call.input(3), call.optional_input(6)},
                                       {call.input(1, 2), call.input(4), call.optional_input(7)});
  const Value bias = call.input(2);
  return attend_packed(call, cast(product, bias.dtype()) + bias, call.optional_input(5),
                       call.optional_input(8) ? call.input(8, 5) : Value(), {});
}

Values multi_head_attention(OnnxCall& call) {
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
Values grouped_heads(OnnxCall& call) {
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

/// The places from `first` to `length` of a cache that has the past up to each row's `end`, the new
/// entries, and zeros.
Value cache_from(Expr first, Value past, Value entries, Value end, Expr length) {
  Graph& graph = entries.graph();
  const Expr count = length - first;
  const Value place = reshape(iota(graph, count), {count, 1}) + size(graph, first);
  const auto earlier = [&] {
    const Value rest = slice(past, 2, first, past.shape()[2] - first);
    return where(lt(place, end), pad(rest, 2, 0, length - past.shape()[2], full(past, {}, 0)), 0);
  };
  if (past && entries.shape()[2] == 0) return earlier();
  const Value is_new = ge(place, end) & lt(place - end, size(graph, entries.shape()[2]));
  const Value fresh = apply(Op::gather, {entries, positions(entries, 0), positions(entries, 1),
                                         where(is_new, place - end, 0), positions(entries, 3)});
  return past ? where(is_new, fresh, earlier()) : where(is_new, fresh, 0);
}

/// All of that cache. It starts with the `kept` places of the past that no row changes. Where those
/// are all of the past, as they usually are, the plan extends it in place.
Value updated_cache(Value past, Expr kept, Value entries, Value end, Expr length) {
  const Value rest = cache_from(kept, past, entries, end, length);
  return kept == 0 ? rest : cat({slice(past, 2, 0, kept), rest}, 2);
}

/// How many places of the past come before every row's `end`. It is read once for all the layers
/// that have the same lengths and `sizes`, which start with the past's.
Expr count_kept(OnnxCall& call, Value end, const Shape& sizes) {
  Session& session = call.scope().session();
  const Expr held = sizes[0];
  if (held.is_constant() || session.keeper != nullptr) return 0;
  auto& known = session.changed_places[call.input(5)];
  if (!known.contains(sizes)) {
    const Value all = reshape(size(call.graph(), held), {1});
    const Value least =
        apply(Op::reduce_min, {cat({all, cast(flatten(end), DType::i64)}, 0)}, {.axes = {0}});
    known[sizes] = read_size(all - least);
  }
  return held - known[sizes];
}

/// The row of the table at `position` for each of `places`. ONNX Runtime takes the rows to be
/// `pairs` long, however wide the table says that they are.
Value angles_at(OnnxCall& call, size_t position, Expr pairs, Value places) {
  const Value table = call.input(position, 2);
  const Shape shape = {table.shape()[0], pairs};
  return take(reshape(slice(flatten(table), 0, 0, element_count(shape)), shape), 0, places);
}

/// Each token's row in the tables of angles, as [batch, tokens].
Value rotary_places(OnnxCall& call, Value offset, Value is_first_prompt, Expr tokens) {
  const Expr batch = offset.shape()[0];
  const Value steps = iota(call.graph(), tokens);
  if (!call.optional_input(9)) return reshape(offset, {batch, 1}) + steps;
  const Value given = flatten(call.input(9, 2));
  // Of the positions for a first prompt, only the very first counts.
  return where(is_first_prompt, slice(given, 0, 0, sym::min(given.shape()[0], 1)) + steps,
               reshape(slice(given, 0, 0, batch * tokens), {batch, tokens}));
}

/// Accepts the settings of a quantised or windowed cache, and of norms, where they ask for none.
void expect_plain_cache(OnnxCall& call) {
  call.choice("k_quant_type", {"NONE"});
  call.choice("v_quant_type", {"NONE"});
  for (const char* name : {"kv_cache_bit_width", "qk_output", "sliding_window_cache"})
    call.expect_default(name, 0);
  for (const char* name : {"q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"})
    call.attribute(name);
}

Values group_query_attention(OnnxCall& call) {
  expect_plain_cache(call);
  Graph& graph = call.graph();
  Values parts = grouped_heads(call);
  const Expr batch = parts[0].shape()[0];
  const Expr tokens = parts[0].shape()[2];
  // With no new keys, the cache already has those of these tokens, from another layer.
  const bool shares_cache = parts[1].shape()[2] == 0;
  for (const Value part : std::span(parts).subspan(1)) {
    graph.require({sym::Relation::equal, part.shape()[2], shares_cache ? 0 : tokens},
                  [] { return "the queries, keys and values differ in length"; });
  }
  const Expr total = call.size(6, Sign::nonnegative);
  const Value past = call.optional_input(3) ? call.input(3, 4) : Value();
  const Expr held = past ? past.shape()[2] : 0;
  if (past) {
    graph.require({sym::Relation::equal, call.input(4, 4).shape()[2], held},
                  [] { return "the past keys and values differ in length"; });
  }
  const Expr length = sym::max(held, total);
  const Value lengths = expect_below(reshape(call.input(5), {batch, 1, 1, 1}), length) + 1;
  // A first prompt may be padded at its end, so its rows all start at 0.
  const Value is_first_prompt = eq(size(graph, total), size(graph, tokens));
  const Value offset =
      expect_below(where(is_first_prompt, 0, lengths - size(graph, tokens)), held + 1);
  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const Value places = rotary_places(call, offset, is_first_prompt, tokens);
    const Expr pairs = call.input(7, 2).shape()[1];
    for (Value& part : std::span(parts).first(shares_cache ? 1 : 2))
      part = rotate(part, angles_at(call, 7, pairs, places), angles_at(call, 8, pairs, places),
                    is_interleaved);
  } else {
    for (const size_t position : {7, 8, 9}) call.ignore_input(position);
  }
  const Value end = shares_cache ? lengths : offset;
  const Expr kept = count_kept(call, end, {held, total, tokens, parts[1].shape()[2]});
  Attention attention{parts[0], updated_cache(past, kept, parts[1], end, length),
                      updated_cache(past ? call.input(4, 4) : past, kept, parts[2], end, length),
                      scale_of(call), call.real("softcap", 0)};
  if (call.integer("smooth_softmax", 0) == 1) attention.sinks = full(parts[0], {}, 0);
  if (const Value sinks = call.optional_input(11))
    attention.sinks = reshape(sinks, {parts[0].shape()[1], 1, 1});
  const Value key = attention.key_positions();
  Value query = attention.query_positions(offset);
  // With these, ONNX Runtime gives a query in the padding the window of the last real one.
  if (attention.softcap != 0 || attention.sinks) query = min(query, lengths - 1);
  const bool is_causal = call.flag("causal", true);
  attention.keep_only(is_causal ? le(key, query) & lt(key, lengths) : lt(key, lengths));
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0) {
    if (!is_causal) fail("a local window needs causal=1");
    attention.keep_only(lt(query - key, window));
  }
  if (const Value bias = call.optional_input(10))
    attention.add_bias(pad(bias, -1, 0, length - size_along(bias, -1), full(bias, {}, 0)));
  return {merge_heads(attention.result()), attention.k, attention.v};
}

Value contrib_rotary_embedding(OnnxCall& call) {
  call.expect_default("is_packed_batching", 0);
  if (call.real("scale", 1) != 1) fail("a scale is not supported");
  const Value x = call.input(0);
  const Expr width = call.input(2, 2).shape()[1];
  const int64_t turned_depth = call.integer("rotary_embedding_dim", 0);
  int64_t heads = call.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3) {
    const int64_t depth = 2 * fixed(width, "the tables' width");
    heads = fixed(x.shape()[2], "the hidden size") / std::max<int64_t>(depth, 1);
  }
  const Value split = split_heads(x, heads);
  const Expr tokens = split.shape()[2];
  Value places = call.input(1);
  if (places.rank() < 2)  // It is that of the first token.
    places = reshape(places, {1, 1}) + iota(call.graph(), tokens);
  places = expect_shape(places, {places.shape()[0], tokens}, "the positions");
  const Expr pairs = turned_depth > 0 ? turned_depth / 2 : width;
  const Value turned = rotate(split, angles_at(call, 2, pairs, places),
                              angles_at(call, 3, pairs, places), call.flag("interleaved"));
  return x.rank() == 4 ? turned : merge_heads(turned);
}

Values normalized(OnnxCall& call, Value x, Value weight, Value bias) {
  return call.graph()
      .add(Op::layer_norm, {x, weight, bias}, {.axis = -1, .epsilon = call.real("epsilon", 1e-12F)})
      .results();
}

Values skip_layer_norm(OnnxCall& call) {
  const Value sum = plus_optional(call.input(0), call.optional_input(4)) + call.input(1);
  Values results = normalized(call, sum, call.input(2), call.optional_input(3));
  results.push_back(sum);
  return results;
}

Values skip_rms_norm(OnnxCall& call) {
  const Value sum = plus_optional(call.input(0), call.optional_input(3)) + call.input(1);
  const Values parts = normalize_by_rms(sum, sum.rank() - 1, call.real("epsilon", 1e-12F));
  return {parts[0] * call.input(2), full(parts[1], parts[1].shape(), 0), parts[1], sum};
}

Values embed_layer_norm(OnnxCall& call) {
  call.attribute("mask_index_type");
  const Value ids = call.input(0, 2);
  const Value places = call.optional_input(8) ? call.input(8) : positions(ids, 1);
  Value sum = take(call.input(2), 0, ids) + take(call.input(3), 0, places);
  call.ignore_input(4);  // With no segments, their table adds nothing.
  if (call.optional_input(1)) sum = sum + take(call.input(4), 0, call.input(1));
  const Value mask = call.optional_input(7);
  const Value lengths =
      mask ? apply(Op::reduce_sum, {eq(mask, 1)}, {.axes = {1}}) : full(ids, {ids.shape()[0]}, 0);
  return {normalized(call, sum, call.input(5), call.input(6))[0], cast(lengths, DType::i32), sum};
}

Converter bias_gelu(bool approximate) {
  return [approximate](OnnxCall& call) {
    return apply(Op::gelu, {plus_optional(call.input(0), call.optional_input(1))},
                 {.approximate = approximate});
  };
}

Value fused_matmul(OnnxCall& call) {
  const auto operand = [&](size_t position, const std::string& letter) {
    Value x = call.input(position);
    if (call.flag("transBatch" + letter)) x = move_axis(x, 0, -2);
    return call.flag("trans" + letter) && x.rank() > 1 ? transpose(x) : x;
  };
  const Value lhs = operand(0, "A");
  return matmul(lhs, operand(1, "B")) * call.real("alpha", 1);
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
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.QuickGelu",
       [](OnnxCall& c) { return c.input(0) * sigmoid(c.input(0) * c.real("alpha", 1.702F)); }},
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
  };
}

}  // namespace supple::onnx
