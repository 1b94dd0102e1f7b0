#include "passes/lower/sink_into_pieces.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

constexpr size_t max_few_pieces = 8;
/// Each op that moves adds a node for each piece.
constexpr int max_sunk_ops = 4;

bool joins_many_pieces(Value value) {
  return value.op() == Op::cat && value.node().operands.size() > max_few_pieces &&
         !value.shape()[value.attributes().axis].is_constant() &&
         std::ranges::all_of(value.node().operands,
                             [&](Value piece) { return piece.dtype() == value.dtype(); });
}

/// The position of the one operand of an elementwise op that has axes, if just one has.
std::optional<size_t> only_operand_with_axes(const Node& node) {
  const auto has_axes = [](Value operand) { return operand.rank() > 0; };
  if (!has_trait(node.op, trait::elementwise) ||
      std::ranges::count_if(node.operands, has_axes) != 1)
    return std::nullopt;
  return std::ranges::find_if(node.operands, has_axes) - node.operands.begin();
}

}  // namespace

Graph sink_into_pieces(const Graph& graph) {
  const std::vector<const Node*> readers = only_readers(graph);
  std::vector<int> sunk(readers.size());
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    Values operands = copier.copy(node, sink_into_pieces).operands;
    const std::optional<size_t> position = only_operand_with_axes(node);
    if (!position) continue;
    const size_t source = node.operands[*position].node().position;
    const Value join = operands[*position];
    if (readers[source] != &node || sunk[source] == max_sunk_ops || !joins_many_pieces(join))
      continue;
    Values pieces;
    for (const Value piece : join.node().operands) {
      operands[*position] = piece;
      pieces.push_back(ops::apply(node.op, operands, node.attributes));
    }
    copier.assign(node, {ops::apply(Op::cat, std::move(pieces), join.attributes())});
    sunk[node.position] = sunk[source] + 1;
  }
  return copier.finish();
}

}  // namespace supple
