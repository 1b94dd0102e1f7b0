// ATen's scaled dot-product attention, and its backward.
#include <cmath>

#include "formats/aten/call.h"
#include "ops/gradients.h"

namespace supple::aten {
namespace {

using namespace ops;

/// The operands, widened. With fewer heads of keys than of queries, the heads of queries are split
/// into [key head, query of that head], over which the keys broadcast.
class Heads {
 public:
  explicit Heads(AtenCall& call)
      : q(widen(call.value("query"))), k(widen(call.value("key"))), v(widen(call.value("value"))) {
    call.ignore({"enable_gqa"});
    if (q.rank() < 2 || k.rank() < 2 || v.rank() < 2) fail("it needs matrices");
    if (q.rank() > 2 && k.rank() > 2 && v.rank() > 2 && size_along(q, -3) != size_along(k, -3) &&
        size_along(q, -3) != 1) {
      groups_ = size_along(k, -3);
      q = split(q);
      k = unsqueeze(k, -3);
      v = unsqueeze(v, -3);
    }
    if (const Value mask = call.optional("attn_mask"))
      (mask.dtype() == DType::boolean ? keep : bias) = split(widen(mask));
    if (bias) bias = cast(bias, q.dtype());
    if (call.flag("is_causal")) {
      const Value is_past = le(iota(call.graph(), size_along(k, -2)), positions(q, q.rank() - 2));
      keep = keep ? keep & is_past : is_past;
    }
    const Value depth = size(call.graph(), size_along(q, -1));
    const Value given = call.has("scale") ? call.value("scale") : depth;
    if (const std::optional<Number> number = single_number(given)) {
      scale = call.has("scale") ? as_real(*number) : 1 / std::sqrt(as_real(*number));
    } else {
      query_scale = call.has("scale") ? given : 1 / sqrt(depth);
      q = q * query_scale;
    }
  }

  [[nodiscard]] Value split(Value x) const {
    if (!groups_ || x.rank() < 3) return x;
    if (size_along(x, -3) == 1) return unsqueeze(x, -3);
    const std::span<const Expr> shape = x.shape();
    const Shape heads = {*groups_, sym::floor_div(size_along(x, -3), *groups_)};
    return reshape(x, joined({shape.first(shape.size() - 3), heads, shape.last(2)}));
  }

  [[nodiscard]] Value merge(Value x) const {
    if (!groups_) return x;
    const std::span<const Expr> shape = x.shape();
    const Shape heads = {size_along(x, -4) * size_along(x, -3)};
    return reshape(x, joined({shape.first(shape.size() - 4), heads, shape.last(2)}));
  }

  /// The gradient of keys or values, summed over the queries that share them.
  [[nodiscard]] Value merge_shared(Value x) const { return merge(groups_ ? sum(x, {-3}) : x); }

  [[nodiscard]] Value scores() const {
    Value result = matmul(q, transpose(k)) * scale;
    if (bias) result = result + bias;
    return keep ? where(keep, result, -HUGE_VAL) : result;
  }

  Value q;
  Value k;
  Value v;
  Value bias;
  Value keep;
  double scale = 1;
  Value query_scale;  ///< Already applied to `q`, where the scale changes from call to call.

 private:
  std::optional<Expr> groups_;
};

/// The logarithm of each row's total weight, or 0 for a row that is all masked.
Value log_totals(Value scores) {
  const Value highest = reduce(Op::reduce_max, scores, {-1});
  return where(eq(highest, -HUGE_VAL), 0, highest + log(sum(exp(scores - highest), {-1})));
}

Values attention(AtenCall& call) {
  const Heads heads(call);
  const Value logs = log_totals(heads.scores());
  Value y;
  if (const Value chance = call.value("dropout_p", 0.0); single_number(chance) == Number(0.0)) {
    y = apply(Op::attention, {heads.q, heads.k, heads.v, heads.bias, heads.keep},
              {.scale = heads.scale, .fill = -HUGE_VAL, .zero_masked = true});
  } else {
    const Value weights = exp(heads.scores() - logs);
    const Value kept = random_mask(call, weights.shape(), 1 - chance);
    y = matmul(where(kept, weights / (1 - chance), 0), heads.v);
  }
  return {cast(heads.merge(y), call.input().dtype()), select(heads.merge(logs), -1, 0)};
}

/// It works the weights out again, so it needs neither the result nor its totals.
Values attention_backward(AtenCall& call) {
  call.ignore({"out", "logsumexp"});
  if (call.has("dropout_p") && call.real("dropout_p") != 0) throw Unsupported{"it has dropout"};
  const Heads heads(call);
  const Values found = attention_gradients({heads.q, heads.k, heads.v, heads.bias, heads.keep},
                                           heads.split(widen(call.input())), heads.scale);
  const Value of_queries = heads.query_scale ? found[0] * heads.query_scale : found[0];
  const DType dtype = call.value("query").dtype();
  return {cast(heads.merge(of_queries), dtype), cast(heads.merge_shared(found[1]), dtype),
          cast(heads.merge_shared(found[2]), dtype)};
}

}  // namespace

Converters attention_converters() {
  return {
      {"_scaled_dot_product_flash_attention_for_cpu", attention},
      {"_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward},
      {"attention_backward", attention_backward},
      {"scaled_dot_product_attention", attention},
  };
}

}  // namespace supple::aten
