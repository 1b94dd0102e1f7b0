#include "passes/simplify/remove_empty.h"

#include <algorithm>
#include <cmath>

#include "ir/arithmetic.h"
#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/windows.h"

namespace supple {
namespace {

bool is_empty(Value value) {
  return value && !value.type().is_list() && std::ranges::count(value.shape(), 0) > 0;
}

Value filled(Value like, Number number) { return ops::full(like, like.shape(), number); }

/// A result with elements, of a node that has an operand with none.
Value from_nothing(Value value) {
  const Node& node = value.node();
  if (has_trait(node.op, trait::reduction))
    return filled(value, identity_of(combiner_of(node.op), value.dtype()));
  if (has_trait(node.op, trait::scatters)) return node.operands[0];
  switch (node.op) {
    case Op::mean:
    case Op::layer_norm: return filled(value, double{NAN});
    case Op::conv:
      if (const Value bias = node.operands[2])
        return ops::broadcast(ops::per_channel(bias, value.rank()), value.shape());
      [[fallthrough]];
    case Op::matmul: return filled(value, 0);
    case Op::attention: return is_empty(node.operands[2]) ? filled(value, 0) : value;
    case Op::pad: return ops::broadcast(ops::cast(node.operands[1], value.dtype()), value.shape());
    case Op::cat: {
      Values pieces = node.operands;
      std::erase_if(pieces, is_empty);
      for (Value& piece : pieces) piece = ops::cast(piece, value.dtype());
      return ops::cat(pieces, node.attributes.axis);
    }
    default: return value;
  }
}

}  // namespace

Graph remove_empty(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> std::optional<Values> {
    const bool has_empty_operand = std::ranges::any_of(node.operands, is_empty);
    const bool may_raise = has_trait(node.op, trait::scatters) && !is_empty(node.operands[1]) &&
                           std::ranges::none_of(std::span(node.operands).subspan(2), is_empty);
    if (has_trait(node.op, trait::effect) || !node.regions.empty() || may_raise) return {};
    Values results = node.results();
    for (Value& result : results) {
      if (is_empty(result)) {
        result = filled(result, 0);
      } else if (has_empty_operand) {
        result = from_nothing(result);
      }
    }
    return results;
  });
}

}  // namespace supple
