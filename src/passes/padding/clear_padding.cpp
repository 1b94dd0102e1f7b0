#include "passes/padding/clear_padding.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"
#include "ops/math.h"
#include "passes/padding/attention_masks.h"
#include "passes/padding/demand.h"

namespace supple::padding {
namespace {

/// A value, and where it keeps its tokens.
using Tokens = std::pair<Value, TokenAxes>;

/// The operands that give the value its tokens one for one. For attention, that is the queries.
std::vector<Tokens> sources_of(const Tokens& tokens) {
  const auto& [value, axes] = tokens;
  if (value.op() == Op::attention && value.operand(0).rank() == value.rank())
    return {{value.operand(0), axes}};
  std::vector<Tokens> sources;
  const auto operands = token_operands(value.node(), axes);
  for (size_t i = 0; operands && i < operands->size(); ++i) {
    const TokenOperand& operand = (*operands)[i];
    if (!operand.axes.empty() && operand.shape == value.operand(i).shape())
      sources.emplace_back(value.operand(i), operand.axes);
  }
  return sources;
}

/// Visits all that gives `start` its tokens, but not what lies behind a node that `visit` refuses.
void walk_back(const Tokens& start, FunctionRef<bool(const Tokens&)> visit) {
  std::unordered_set<Value> seen = {start.first};
  for (std::vector<Tokens> left = {start}; !left.empty();) {
    const Tokens next = std::move(left.back());
    left.pop_back();
    if (!visit(next)) continue;
    for (Tokens& source : sources_of(next)) {
      if (seen.insert(source.first).second) left.push_back(std::move(source));
    }
  }
}

/// Whether its keys are made from the same tokens as its queries, and not merely from as many.
bool is_self_attention(const Node& node, const TokenSpace& space) {
  const auto query_axes = attention_axes(node.operands[0].shape(), space);
  const auto key_axes = attention_axes(node.operands[1].shape(), space);
  if (!query_axes || !key_axes) return false;
  std::unordered_set<Value> behind_queries;
  walk_back({node.operands[0], *query_axes}, [&](const Tokens& tokens) {
    behind_queries.insert(tokens.first);
    return tokens.first.op() != Op::attention && tokens.first.op() != Op::layer_norm;
  });
  bool is_shared = false;
  walk_back({node.operands[1], *key_axes}, [&](const Tokens& tokens) {
    is_shared = is_shared || behind_queries.contains(tokens.first);
    return !is_shared;
  });
  return is_shared;
}

/// One self-attention for each set of masks on the way to the output. There are none if any of them
/// hides no padding.
std::vector<const Node*> attentions_behind(const Tokens& output, const TokenSpace& space,
                                           const std::vector<bool>& reads_data) {
  std::vector<const Node*> found;
  bool hides_padding = true;
  walk_back(output, [&](const Tokens& tokens) {
    const Node& node = tokens.first.node();
    if (node.op != Op::attention) return true;
    if (attention_axes(node.types[0].shape, space) != tokens.second) return false;
    const auto is_alike = [&](const Node* other) { return have_same_masks(node, *other); };
    if (std::ranges::none_of(found, is_alike) && is_self_attention(node, space)) {
      hides_padding &= has_mask_from_data(node, reads_data) && space_of_keys(node) == space;
      found.push_back(&node);
    }
    return true;
  });
  return hides_padding ? found : std::vector<const Node*>();
}

Value cleared(const Tokens& output, const std::vector<const Node*>& attentions,
              const TokenSpace& space, const GraphCopier& copier) {
  Value is_padding;
  for (const Node* attention : attentions) {
    Values operands;
    for (const Value operand : attention->operands) operands.push_back(copier[operand]);
    const Value is_hidden = ops::le(MaskPeaks(*attention, operands, space).of_keys, mildest_fill);
    is_padding = is_padding ? is_padding & is_hidden : is_hidden;
  }
  const auto& [value, axes] = output;
  Shape tokens_only(value.rank(), 1);
  for (const Digit& digit : axes) tokens_only[digit.axis] = value.shape()[digit.axis];
  const Value flags = TokenGrid(tokens_only, axes)
                          .back(ops::reshape(is_padding, {1, 1, space.sequences, space.length, 1}));
  return ops::where(flags, ops::full(copier[value], {}, 0), copier[value]);
}

}  // namespace
}  // namespace supple::padding

namespace supple {

Graph clear_padding(const Graph& graph) {
  using namespace padding;
  const std::vector<bool> reads_data = find_data_readers(graph);
  std::vector<TokenSpace> spaces;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::input) copier.copy(node);
    if (has_mask_from_data(node, reads_data) &&
        std::ranges::count(spaces, space_of_keys(node)) == 0)
      spaces.push_back(space_of_keys(node));
  }
  Graph& result = copier.graph();
  for (const auto& [name, value] : graph.outputs()) {
    Value given = copier[value];
    for (const TokenSpace& space : spaces | std::views::reverse) {
      const std::optional<TokenAxes> axes = guess_token_axes(value.shape(), space);
      const auto attentions =
          axes ? attentions_behind({value, *axes}, space, reads_data) : std::vector<const Node*>();
      if (attentions.empty() || given != copier[value]) continue;
      result.set_origin(value.node().origin);
      given = cleared({value, *axes}, attentions, space, copier);
    }
    result.add_output(name, given);
  }
  result.prune();
  return std::move(result);
}

}  // namespace supple
