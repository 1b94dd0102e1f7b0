// ONNX's attention, and its rotary embedding.
#include "formats/onnx/layers.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// Keys beyond the end of the mask are masked.
void apply_mask(Attention& attention, Value mask) {
  const bool is_flags = mask.dtype() == DType::boolean;
  if (mask.rank() > 0) {
    const Expr missing = attention.k.shape()[2] - mask.shape().back();
    mask.graph().require({sym::Relation::at_most, 0, missing}, [&] {
      return strformat("the mask {} is longer than the keys {}", mask.type(), attention.k.type());
    });
    mask = pad(mask, -1, 0, missing, full(mask, {}, is_flags ? 0 : -HUGE_VAL));
  }
  is_flags ? attention.keep_only(mask) : attention.add_bias(mask);
}

Values attention(OnnxCall& call) {
  // The softmax is never narrower than f32, nor wider than its operands, whatever is asked.
  call.attribute("softmax_precision");
  const Value past = call.optional_input(4);
  if (static_cast<bool>(past) != static_cast<bool>(call.optional_input(5)))
    fail("it needs both past keys and past values, or neither");
  const int64_t key_heads = call.integer("kv_num_heads", 0);
  Attention attention{split_heads(call.input(0), call.integer("q_num_heads", 0)),
                      appended(past, split_heads(call.input(1), key_heads)),
                      appended(call.optional_input(5), split_heads(call.input(2), key_heads)),
                      call.real("scale"), call.real("softcap", 0)};
  if (const Value mask = call.optional_input(3)) apply_mask(attention, mask);
  Graph& graph = call.graph();
  const Value key = attention.key_positions();
  Value offset = size(graph, past ? past.shape()[2] : 0);
  if (call.optional_input(6)) {
    const Value lengths = reshape(call.input(6), {attention.q.shape()[0], 1, 1, 1});
    attention.keep_only(lt(key, lengths));
    if (!past) offset = lengths - size(graph, attention.q.shape()[2]);
  }
  const Value query = attention.query_positions(offset);
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.integer("right_window_size", -1);
  if (std::min(left, right) < -1) fail("a window cannot reach {} back and {} ahead", left, right);
  if (call.flag("is_causal")) attention.keep_only(le(key, query));
  if (left >= 0) attention.keep_only(le(query - key, left));
  if (right >= 0) attention.keep_only(le(key - query, right));

  const Value heads = attention.result();
  Values results = {call.input(0).rank() == 4 ? heads : merge_heads(heads), attention.k,
                    attention.v};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("there is no qk_matmul_output_mode {}", stage);
  if (call.wants(3)) results.push_back(cast(attention.stages()[stage], heads.dtype()));
  return results;
}

/// `x` after the graph in the attribute, if there is one.
Value modified_by(OnnxCall& call, std::string_view name, Value x) {
  if (call.attribute(name) == nullptr) return x;
  const std::vector<Datum> made =
      call.scope().inline_graph(call.subgraph(name), std::vector{Datum(x)});
  if (made.size() != 1) fail("{} must give one value, not {}", name, made.size());
  return expect_shape(cast(made[0].tensor(), x.dtype()), x.shape(), name);
}

Value flex_attention(OnnxCall& call) {
  const Value q = call.input(0, 4);
  const auto heads_of = [&](size_t position) {
    return repeat_heads(widen(call.input(position, 4)), q.shape()[1]);
  };
  const std::optional<double> scale = call.real("scale");
  const Value products = matmul(widen(q), transpose(heads_of(1)));
  const Value scores =
      scale ? products * *scale : products / sqrt(size(call.graph(), q.shape()[3]));
  const DType working =
      dtype_from_onnx(call.integer("softmax_precision", dtype_to_onnx(scores.dtype())));
  const Value weights =
      apply(Op::softmax, {modified_by(call, "score_mod", cast(scores, working))}, {.axis = 3});
  const Value v = heads_of(2);
  return cast(matmul(cast(modified_by(call, "prob_mod", weights), v.dtype()), v), q.dtype());
}

Value rotary_embedding(OnnxCall& call) {
  const Value x = split_heads(call.input(0), call.integer("num_heads", 0));
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t position) {
    const Value places = call.optional_input(3);
    const Value table = places ? take(call.input(position, 2), 0, places) : call.input(position, 3);
    Shape shape = table.shape();
    shape.back() = sym::floor_div(given == 0 ? x.shape()[3] : given, 2);
    return expect_shape(table, shape, "a table of angles");
  };
  const Value cosines = angles(1);
  const Value turned = rotate(x, cosines, angles(2), call.flag("interleaved"));
  return call.input(0).rank() == 4 ? turned : merge_heads(turned);
}

Values linear_attention(OnnxCall& call) {
  call.attribute("chunk_size");
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  if (decays != static_cast<bool>(call.optional_input(4)) ||
      corrects != static_cast<bool>(call.optional_input(5)))
    fail("its inputs do not suit the rule {}", quote(rule));
  const int64_t key_heads = call.count("kv_num_heads");
  const int64_t value_heads =
      call.integer("v_num_heads", 0) == 0 ? key_heads : call.count("v_num_heads");
  const int64_t heads = std::max(call.count("q_num_heads"), value_heads);
  const auto heads_of = [&](size_t position, int64_t count) {
    return split_heads(cast(call.input(position, 3), DType::f32), count);
  };
  const Value q = repeat_heads(heads_of(0, call.count("q_num_heads")), heads);
  const Value k = repeat_heads(heads_of(1, key_heads), value_heads);
  const Value v = heads_of(2, value_heads);
  const Shape shape = {q.shape()[0], value_heads, k.shape()[3], v.shape()[3]};
  const Value past = call.optional_input(3);
  LoopBuilder loop(call.graph(), {past ? expect_shape(cast(past, DType::f32), shape, "the state")
                                       : full(q, shape, 0)});
  // One token's vectors, as rows.
  const auto now = [&](Value x) { return take(loop[x], 2, reshape(loop.iteration(), {1})); };
  Value state = loop.carried()[0];
  if (decays) state = state * exp(transpose(now(heads_of(4, value_heads))));
  Value update = now(v);
  if (corrects) {
    const Value rates = unsqueeze(transpose(cast(call.input(5, 3), DType::f32)), 3);
    update = now(rates) * (update - matmul(now(k), state));
  }
  state = broadcast(state + transpose(now(k)) * update, shape);
  Values items = {select(matmul(now(q), repeat_heads(state, heads)), 2, 0)};
  if (call.wants(2)) items.push_back(state);
  const Values made = loop.repeat(q.shape()[2], {state}, items);
  const double scale = call.real("scale", 0);
  const Value y = scale != 0 ? made[1] * scale : made[1] / sqrt(size(call.graph(), shape[2]));
  const DType kept = (past ? past : call.input(0)).dtype();
  Values results = {cast(merge_heads(permute(y, {1, 2, 0, 3})), call.input(0).dtype()),
                    cast(made[0], kept)};
  if (call.wants(2)) results.push_back(cast(permute(made[2], {1, 0, 2, 3, 4}), kept));
  return results;
}

}  // namespace

Converters attention_converters() {
  return {
      {"Attention", attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", flex_attention},
  };
}

}  // namespace supple::onnx
