#include "passes/padding/hoist_slices.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ops/build.h"
#include "passes/padding/token_axes.h"

namespace supple {
namespace {

using padding::TokenAxes;
using padding::TokenOperand;

/// A slice of a length that varies is taken for short up to this size.
constexpr int64_t max_hoisted_rows = 64;

bool is_short_slice(const Node& node) {
  if (node.op != Op::slice) return false;
  const Expr length = node.operands[0].shape()[node.attributes.axis];
  const int64_t most = node.attributes.size.range().high;
  return most > 0 && most <= (length.is_constant() ? length.constant() / 2 : max_hoisted_rows);
}

/// What the readers of a node's results need of them.
struct NeededRows {
  [[nodiscard]] bool is_like(const NeededRows& other) const {
    const Attributes& a = slice->attributes;
    const Attributes& b = other.slice->attributes;
    return axes == other.axes && a.start == b.start && a.size == b.size && a.step == b.step;
  }

  bool is_whole = false;
  const Node* slice = nullptr;  ///< Whose rows are needed, unless all are.
  TokenAxes axes;
  std::vector<TokenOperand> operands;
  bool is_narrowed = false;  ///< Whether it is to compute only those rows.
};

std::vector<NeededRows> find_needed_rows(const Graph& graph) {
  std::vector<NeededRows> needs(graph.nodes().size());
  const auto ask = [&](Value value, NeededRows asked) {
    NeededRows& known = needs[value.node().position];
    if (known.is_whole) return;
    const bool agrees = asked.is_whole || known.slice == nullptr || known.is_like(asked);
    known = agrees ? std::move(asked) : NeededRows{.is_whole = true};
  };
  for (const Output& output : graph.outputs()) ask(output.value, {.is_whole = true});
  for (const Node& node : graph.nodes() | std::views::reverse) {
    NeededRows& need = needs[node.position];
    auto operands = need.slice != nullptr ? token_operands(node, need.axes) : std::nullopt;
    if (!operands) need = {.is_whole = true};
    if (!operands && is_short_slice(node)) {
      const int64_t axis = node.attributes.axis;
      ask(node.operands[0], {.slice = &node, .axes = {{axis, node.operands[0].shape()[axis]}}});
      continue;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      if (!operand) continue;
      const bool follows =
          operands && !(*operands)[i].axes.empty() && (*operands)[i].shape == operand.shape();
      ask(operand, follows ? NeededRows{.slice = need.slice, .axes = (*operands)[i].axes}
                           : NeededRows{.is_whole = true});
    }
    if (operands) need.operands = std::move(*operands);
  }
  // Fusion already skips the unread elements of whatever comes before the first product.
  for (const Node& node : graph.nodes()) {
    const auto is_narrowed = [&](Value x) { return x && needs[x.node().position].is_narrowed; };
    NeededRows& need = needs[node.position];
    need.is_narrowed = !need.is_whole && (padding::is_product(node) ||
                                          std::ranges::any_of(node.operands, is_narrowed));
  }
  return needs;
}

Value rows_of(Value value, const TokenOperand& operand, const Attributes& slice) {
  if (operand.axes.empty()) return value;
  value = ops::broadcast(value, operand.shape);
  const padding::Digit& digit = operand.axes[0];
  if (operand.shape[digit.axis] == digit.extent)
    return ops::slice(value, digit.axis, slice.start, slice.size, slice.step);
  const padding::TokenGrid grid(operand.shape, operand.axes);
  return grid.back(ops::slice(grid.from(value), 3, slice.start, slice.size, slice.step));
}

}  // namespace

bool has_slices_to_hoist(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), is_short_slice) &&
         std::ranges::any_of(find_needed_rows(graph), &NeededRows::is_narrowed);
}

Graph hoist_slices(const Graph& graph) {
  const std::vector<NeededRows> needs = find_needed_rows(graph);
  const auto is_narrowed = [&](Value x) { return x && needs[x.node().position].is_narrowed; };
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    const NeededRows& need = needs[node.position];
    if (need.is_narrowed) {
      copier.graph().set_origin(node.origin);
      const Attributes& slice = need.slice->attributes;
      Values operands;
      for (const Value operand : node.operands) {
        operands.push_back(is_narrowed(operand)
                               ? copier[operand]
                               : rows_of(copier[operand], need.operands[operands.size()], slice));
      }
      copier.assign(node, copy_with_extents(node, operands, need.axes, {slice.size}).results());
    } else if (node.op == Op::slice && is_narrowed(node.operands[0])) {
      copier.assign(node, {copier[node.operands[0]]});
    } else if (node.op != Op::input) {
      copier.copy(node);
    }
  }
  return copier.finish();
}

}  // namespace supple
