#include "passes/gpu/lower_gpu_masks.h"

#include <cmath>

#include "ir/constant.h"
#include "ir/rewrite.h"
#include "library/causal_mask.h"
#include "ops/math.h"
#include "passes/lower/mask_dependence.h"

namespace supple {
namespace {

using namespace ops;

/// cuDNN reads 16-bit floats this many at a time.
constexpr int64_t bias_alignment = 8;
constexpr size_t max_conditions = 8;

bool is_always(Value mask, bool truth) {
  mask = behind_views(mask);
  return single_number(mask) == Number(int64_t{truth ? 1 : 0});
}

/// Appends the conditions that `keep` joins, having put each through `outer`.
void add_conditions(Value keep, FunctionRef<Value(Value)> outer, Values& conditions) {
  if (has_trait(keep.op(), trait::view)) {
    const auto viewed = [&](Value x) { return outer(apply(keep.op(), {x}, keep.attributes())); };
    return add_conditions(keep.operand(0), viewed, conditions);
  }
  const bool joins =
      keep.op() == Op::bit_and || (keep.op() == Op::where && is_always(keep.operand(2), false));
  if (!joins || conditions.size() >= max_conditions) return conditions.push_back(outer(keep));
  const auto spread = [&](Value x) { return outer(broadcast(x, keep.shape())); };
  for (const size_t i : {0, 1}) add_conditions(keep.operand(i), spread, conditions);
}

/// One row, if all are the same. If there are none it is zeros, which nothing reads.
Value without_repeated_rows(Value mask) {
  if (mask.rank() < 2 || size_along(mask, -2) == 1 || size_along(mask, -1) == 1 ||
      dependence_of(mask).reads_query)
    return mask;
  const Expr count = sym::min(size_along(mask, -2), 1);
  const Value some = slice(mask, mask.rank() - 2, 0, count);
  return count == 1 ? some : apply(Op::pad, {some, full(mask, {}, 0)}, {.axis = -2, .size = 1});
}

Value lower_masks(const Node& node) {
  const Value q = node.operands[0];
  const Expr keys = size_along(node.operands[1], -2);
  Values conditions;
  if (node.operands[4]) add_conditions(node.operands[4], std::identity(), conditions);
  Value bias = node.operands[3] ? without_repeated_rows(node.operands[3]) : Value();
  Value causal;
  for (const Value condition : conditions) {
    if (!causal && library::causal_lead(condition, size_along(q, -2), keys)) {
      causal = condition;
    } else if (!is_always(condition, true)) {
      bias = where(without_repeated_rows(condition), bias ? bias : full(q, {}, 0.0), -HUGE_VAL);
    }
  }
  const Attributes& at = node.attributes;
  const auto attend = [&](Value aligned_bias) {
    return apply(Op::attention, {q, node.operands[1], node.operands[2], aligned_bias, causal},
                 {.scale = at.scale, .fill = -HUGE_VAL, .zero_masked = at.zero_masked});
  };
  if (!bias) return attend({});

  const std::span<const Expr> sizes = bias.shape();
  bias = broadcast(bias, joined({sizes.first(std::max<int64_t>(bias.rank() - 1, 0)), Shape{keys}}));
  const int64_t last = bias.rank() - 1;
  const Value padded = pad(bias, last, 0, sym::mod(-keys, bias_alignment), full(q, {}, 0.0));
  const Value y = attend(slice(padded, last, 0, keys));
  // cuDNN does not say what it gives for a query that sees nothing.
  const Value hidden = eq(causal ? where(causal, bias, -HUGE_VAL) : bias, -HUGE_VAL);
  const Value is_blind = reduce(Op::reduce_min, hidden, {-1}) & gt(size(q.graph(), keys), 0);
  return where(is_blind, at.zero_masked ? 0.0 : NAN, y);
}

}  // namespace

Graph lower_gpu_masks(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    const bool has_masks = value.op() == Op::attention && (value.operand(3) || value.operand(4));
    return has_masks ? lower_masks(value.node()) : Value();
  });
}

}  // namespace supple
