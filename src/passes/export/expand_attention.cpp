#include "passes/export/expand_attention.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/library.h"
#include "ops/math.h"

namespace supple {
namespace {

using namespace ops;

/// Whether each row has a score above -inf, if the masks can make it have none.
Value sees_something(Value bias, Value keep, double fill) {
  Value is_open = bias ? ne(bias, -HUGE_VAL) : Value();
  if (keep && fill == -HUGE_VAL) {
    is_open = bias ? is_open & keep : keep;
  } else if (keep && bias) {
    is_open = is_open | logical_not(keep);
  }
  return is_open && is_open.rank() > 0 ? reduce(Op::reduce_max, is_open, {-1}) : is_open;
}

Value expanded(Value value) {
  if (value.op() != Op::attention) return {};
  const Attributes& at = value.attributes();
  const AttentionMasks masks(value.node().operands, at);
  const Value scores =
      masks.scores(matmul(widen(value.operand(0)), transpose(widen(value.operand(1)))), at);
  Value weights = apply(Op::softmax, {scores}, {.axis = -1});
  if (at.zero_nan) weights = where(is_nan(weights), 0, weights);
  if (at.zero_masked && !at.zero_nan) {
    if (const Value is_seen = sees_something(masks.bias, masks.keep, at.fill))
      weights = where(is_seen, weights, 0);
  }
  return cast(matmul(weights, widen(value.operand(2))), value.dtype());
}

}  // namespace

Graph expand_attention(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return expanded(value); });
}

}  // namespace supple
