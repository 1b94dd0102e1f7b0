#include "passes/padding/skip_padding.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/math.h"
#include "passes/padding/attention_masks.h"
#include "passes/padding/live_positions.h"
#include "sym/context.h"

namespace supple::padding {
namespace {

class Packer {
 public:
  Packer(const Graph& graph, const Demand& demand)
      : demand_(demand), space_(demand.space), copier_(graph), packed_(graph.nodes().size()) {
    const std::vector<bool> is_copied = copy_independent_nodes(graph);
    number_tokens(live_positions(graph, demand, copier_, is_copied));
    for (const Node& node : graph.nodes()) {
      if (is_copied[node.position]) continue;
      copier_.graph().set_origin(node.origin);
      if (demand.packed[node.position]) {
        pack_node(node, *demand.packed[node.position]);
        continue;
      }
      for (const Value operand : node.operands) {
        if (demand.is_packed(operand)) unpack_node(operand.node());
      }
      copier_.copy(node);
    }
  }

  Graph finish() { return copier_.finish(); }

 private:
  /// Effects keep their order, so none is copied once one has to wait.
  std::vector<bool> copy_independent_nodes(const Graph& graph) {
    std::vector<bool> is_copied;
    const auto is_ready = [&](Value x) { return !x || is_copied[x.node().position]; };
    bool is_held_up = false;
    for (const Node& node : graph.nodes()) {
      const bool waits = is_held_up || demand_.packed[node.position] ||
                         !std::ranges::all_of(node.operands, is_ready);
      is_held_up = is_held_up || (waits && is_barrier(node));
      is_copied.push_back(!waits || node.op == Op::input);
      if (!waits && node.op != Op::input) copier_.copy(node);
    }
    return is_copied;
  }

  void number_tokens(Value live) {
    Graph& graph = copier_.graph();
    graph.set_origin("");
    const Value flags = ops::flatten(live);
    const Expr total = flags.shape()[0];
    // The dead tokens all land in one spare place at the end.
    const Value rows =
        ops::where(flags, ops::apply(Op::cumsum, {flags}) - 1, ops::size(graph, total));
    const Value places =
        ops::apply(Op::scatter, {ops::full(rows, {total + 1}, 0), ops::iota(graph, total), rows});
    std::string name = "live_positions";
    while (graph.sizes().has_symbol(name)) name += '_';
    count_ = graph.sizes().symbol(name);
    ops::apply(Op::read_size, {ops::reshape(ops::sum(flags, {0}), {}), flags}, {.size = count_});
    places_ = ops::slice(places, 0, 0, count_);
    const Value length = ops::size(graph, sym::max(space_.length, 1));
    sequences_ = ops::div_trunc(places_, length);
    positions_ = places_ - sequences_ * length;
    rows_ = ops::reshape(ops::min(rows, ops::size(graph, count_)), space_.shape());
  }

  Value pick(Value value, const TokenOperand& operand) {
    if (operand.axes.empty()) return value;
    const TokenGrid grid(operand.shape, operand.axes);
    const Value all = grid.from(ops::broadcast(value, operand.shape));
    const Value live = ops::apply(Op::gather, {all, sequences_, positions_}, {.axis = 2});
    return grid.back(ops::unsqueeze(live, 2));
  }

  void pack_node(const Node& node, const PackedNode& how) {
    Values operands;
    for (const Value operand : node.operands) {
      operands.push_back(demand_.is_packed(operand)
                             ? packed_[operand.node().position][operand.result()]
                             : pick(copier_[operand], how.operands[operands.size()]));
    }
    if (node.op != Op::attention) {
      packed_[node.position] = copy_with_extents(node, operands, how.axes, {1, count_}).results();
      return;
    }
    std::ranges::copy(masks_by_sequence(node, operands, space_), operands.begin() + 3);
    operands.push_back(places_);
    Attributes at = node.attributes;
    at.shape = space_.shape();
    packed_[node.position] = {ops::apply(Op::ragged_attention, std::move(operands), at)};
  }

  void unpack_node(const Node& node) {
    Values results = packed_[node.position];
    for (Value& result : results) {
      const TokenGrid grid(node.types[result.result()].shape, demand_.packed[node.position]->axes);
      const Value live = ops::select(grid.from(result, {1, count_}), 2, 0);
      result = grid.back(ops::take(ops::pad(live, 2, 0, 1, ops::full(live, {}, 0)), 2, rows_));
    }
    copier_.assign(node, std::move(results));
  }

  const Demand& demand_;
  TokenSpace space_;
  GraphCopier copier_;
  std::vector<Values> packed_;  ///< By node.
  Expr count_;                  ///< Of the live tokens.
  // For each live token: its row-major place in the batch, and the two parts of that.
  Value places_;
  Value sequences_;
  Value positions_;
  Value rows_;  ///< For each token, its number among the live ones, or their count if it is dead.
};

}  // namespace
}  // namespace supple::padding

namespace supple {

Graph skip_padding(const Graph& graph) {
  const std::optional<padding::Demand> demand = padding::survey_padding(graph).demand;
  return demand ? padding::Packer(graph, *demand).finish() : rebuild(graph);
}

}  // namespace supple
