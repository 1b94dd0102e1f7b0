#include "passes/padding/demand.h"

#include <algorithm>

#include "ir/constant.h"
#include "passes/padding/attention_masks.h"
#include "passes/pattern.h"

namespace supple::padding {
namespace {

/// Bounds the time that a graph takes.
constexpr size_t max_spaces = 4;
/// With fewer weights than this, finding the tokens takes longer than skipping the others saves.
constexpr int64_t min_skipped_weights = 1 << 14;

/// By node: `rule`, given the answers for the nodes before it.
template <class Rule>
std::vector<bool> propagate(const Graph& graph, Rule rule) {
  std::vector<bool> answers;
  const auto holds = [&](Value value) { return value && answers[value.node().position]; };
  for (const Node& node : graph.nodes()) answers.push_back(rule(node, holds));
  return answers;
}

/// By node: whether it has to wait for a product. The tokens to keep must be known before that.
std::vector<bool> find_late_nodes(const Graph& graph) {
  bool follows_late_barrier = false;
  return propagate(graph, [&](const Node& node, auto is_late) {
    const bool waits =
        follows_late_barrier || is_product(node) || std::ranges::any_of(node.operands, is_late);
    follows_late_barrier = follows_late_barrier || (waits && is_barrier(node));
    return waits;
  });
}

/// By node: whether the weights alone limit the size of its values.
std::vector<bool> find_bounded_nodes(const Graph& graph) {
  return propagate(graph, [](const Node& node, auto is_bounded) {
    if (node.types.empty() || node.types[0].dtype == DType::boolean) return true;
    switch (node.op) {
      case Op::layer_norm:
      case Op::sin:
      case Op::cos: return true;
      case Op::input: return false;
      case Op::gather: return is_bounded(node.operands[0]);
      case Op::attention: return is_bounded(node.operands[2]);
      default:
        return std::ranges::all_of(node.operands, [&](Value x) { return !x || is_bounded(x); });
    }
  });
}

/// What the readers of a node's results need of them.
struct TokenNeed {
  bool is_whole = false;
  /// Of a whole one: the node that reads it all, in the end, or null for an output.
  const Node* culprit = nullptr;
  const Output* output = nullptr;
  TokenAxes axes;
};

class DemandFinder {
 public:
  DemandFinder(const Graph& graph, const std::vector<bool>& reads_data, TokenSpace space)
      : graph_(graph),
        reads_data_(reads_data),
        is_late_(find_late_nodes(graph)),
        needs_(graph.nodes().size()),
        demand_{space, std::vector<std::optional<PackedNode>>(needs_.size())} {
    for (const Output& output : graph.outputs())
      ask(output.value, {.is_whole = true, .output = &output});
    for (const Node& node : graph.nodes() | std::views::reverse) visit(node);
    keep_what_follows_products();
  }

  /// Nothing unless enough work can be skipped.
  std::optional<Demand> take() {
    // These leave out too little by themselves.
    const auto is_by_data = [](const Sink& sink) {
      const Node& reader = *sink.reader;
      return reader.op != Op::slice && reader.op != Op::attention &&
             (reader.op != Op::mul || !single_number(reader.operands[1 - sink.operand]));
    };
    bool has_attention = false;
    int64_t weights = 0;
    for (const Node& node : graph_.nodes()) {
      if (!demand_.packed[node.position] || !is_product(node)) continue;
      has_attention = has_attention || node.op == Op::attention;
      weights += element_count(node.operands[1].shape()).range().low;
    }
    if (has_attention ||
        (weights >= min_skipped_weights && std::ranges::any_of(demand_.sinks, is_by_data)))
      return std::move(demand_);
    return std::nullopt;
  }

  /// Why the value is computed for every token.
  [[nodiscard]] std::string why_whole(Value value) const {
    const TokenNeed& need = needs_[value.node().position];
    if (need.output != nullptr) {
      return strformat(
          "the padded positions reach the output {}; if the caller ignores them there, pass "
          "unread_padding",
          quote(need.output->name));
    }
    if (need.culprit == nullptr) return "there is too little work to skip";
    return strformat("{} may read the padded positions", place_of(*need.culprit));
  }

 private:
  void ask(Value value, const TokenNeed& asked, const Node* reader = nullptr) {
    TokenNeed& known = needs_[value.node().position];
    if (known.is_whole) return;
    const bool agrees = asked.is_whole || known.axes.empty() || known.axes == asked.axes;
    known = agrees ? asked : TokenNeed{.is_whole = true, .culprit = reader};
  }

  void visit(const Node& node) {
    TokenNeed& need = needs_[node.position];
    const bool is_partial = !need.is_whole && !need.axes.empty();
    auto operands = is_partial ? operands_by_token(node, need.axes) : std::nullopt;
    // One that is whole only because its readers are passes the blame on.
    const bool is_blameless = need.is_whole && !node.types.empty() && spares_guessed_tokens(node);
    const TokenNeed whole = is_blameless ? need : TokenNeed{.is_whole = true, .culprit = &node};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      if (!operand) continue;
      std::optional<TokenAxes> axes = operands ? std::nullopt : sink_axes(node, i);
      if (axes) demand_.sinks.push_back({&node, i, *axes});
      if (operands && !(*operands)[i].axes.empty() && (*operands)[i].shape == operand.shape())
        axes = (*operands)[i].axes;
      ask(operand, axes ? TokenNeed{.axes = std::move(*axes)} : whole, &node);
    }
    if (operands) demand_.packed[node.position] = {need.axes, std::move(*operands)};
    if (!operands && !need.is_whole) need = whole;
  }

  [[nodiscard]] bool spares_guessed_tokens(const Node& node) const {
    if (has_trait(node.op, trait::view) || node.op == Op::attention) return true;
    const std::optional<TokenAxes> axes = guess_token_axes(node.types[0].shape, demand_.space);
    return axes && token_operands(node, *axes);
  }

  [[nodiscard]] bool is_early(Value value) const {
    return !value || !is_late_[value.node().position];
  }

  /// Whether the attention's masks tell, before any product runs, which tokens are its open keys.
  [[nodiscard]] bool hides_tokens(const Node& attention) const {
    const std::span<const Value> operands = attention.operands;
    return has_mask_from_data(attention, reads_data_) && attention.types[0].dtype != DType::f64 &&
           space_of_keys(attention) == demand_.space &&
           std::ranges::all_of(operands.subspan(3), [&](Value mask) { return is_early(mask); });
  }

  [[nodiscard]] std::optional<std::vector<TokenOperand>> operands_by_token(
      const Node& node, const TokenAxes& axes) const {
    if (node.op != Op::attention) return token_operands(node, axes);
    const Shape& shape = node.types[0].shape;
    if (!hides_tokens(node) || attention_axes(shape, demand_.space) != axes) return std::nullopt;
    std::vector<TokenOperand> operands(node.operands.size());
    for (size_t i = 0; i < 3; ++i) {
      operands[i] = align_tokens(node.operands[i], shape, axes);
      if (operands[i].axes.empty()) return std::nullopt;
    }
    return operands;
  }

  /// Whether the value is one number for each token, from an input, repeated along any other axes.
  [[nodiscard]] bool is_token_mask(Value value) const {
    if (!is_early(value) || !reads_data_[value.node().position]) return false;
    const auto has_only_tokens = [&](Value x) {
      const auto is_feature = [&](Expr size) {
        return size.is_constant() && size != 1 && size != demand_.space.sequences &&
               size != demand_.space.length;
      };
      return std::ranges::none_of(x.shape(), is_feature) &&
             x.rank() - std::ranges::count(x.shape(), 1) <= 2;
    };
    while (!has_only_tokens(value)) {
      const Values& operands = value.node().operands;
      const auto is_large = [](Value operand) { return !single_number(operand); };
      if ((!has_trait(value.op(), trait::view) && !has_trait(value.op(), trait::elementwise)) ||
          std::ranges::count_if(operands, is_large) != 1)
        return false;
      value = *std::ranges::find_if(operands, is_large);
    }
    return true;
  }

  /// Where the operand keeps its tokens, if the node reads only some of them.
  [[nodiscard]] std::optional<TokenAxes> sink_axes(const Node& node, size_t position) const {
    const Value x = node.operands[position];
    if (is_early(x) || x.type().is_list()) return std::nullopt;
    if (node.op == Op::attention) {
      const bool is_key_or_value = position == 1 || position == 2;
      return is_key_or_value && x.rank() == node.types[0].rank() && hides_tokens(node)
                 ? attention_axes(x.shape(), demand_.space)
                 : std::nullopt;
    }
    std::optional<TokenAxes> axes = guess_token_axes(x.shape(), demand_.space);
    return axes && picks_tokens(node, position, *axes) ? axes : std::nullopt;
  }

  [[nodiscard]] bool picks_tokens(const Node& node, size_t position, const TokenAxes& axes) const {
    const std::span<const Value> operands = node.operands;
    const Value x = operands[position];
    const int64_t axis = axes.back().axis;
    const auto masks = [&](Value mask) {
      return x.rank() == node.types[0].rank() && is_token_mask(mask);
    };
    const auto masks_positions = [&](Value mask) {
      return masks(mask) && !align_tokens(mask, x.shape(), {axes.back()}).axes.empty();
    };
    // An attention that gives zeros for masked rows is exported with its values times zero.
    const auto is_zero = [](Value factor) {
      return factor.rank() == 0 && real_constant(factor) == 0;
    };
    switch (node.op) {
      case Op::mul:
        return masks_positions(operands[1 - position]) || is_zero(operands[1 - position]);
      // Such an attention's own `where` keeps every row that sees a key, padded or not.
      case Op::where:
        return position > 0 && x.op() != Op::attention && masks_positions(operands[0]);
      case Op::matmul:
        return axis == x.rank() - (position == 0 ? 1 : 2) && masks(operands[1 - position]) &&
               (axes.size() == 1 || axes[0].axis < x.rank() - 2);
      case Op::slice: return axis == node.attributes.axis;
      case Op::gather:
        return position == 0 && axis >= node.attributes.axis &&
               axis < node.attributes.axis + std::ssize(operands) - 1 &&
               std::ranges::all_of(operands.subspan(1), [&](Value i) { return is_early(i); });
      default: return false;
    }
  }

  /// What comes before the first matmul is cheap. It runs on all tokens, so its errors stay.
  void keep_what_follows_products() {
    const auto is_packed = [&](Value value) { return demand_.is_packed(value); };
    for (const Node& node : graph_.nodes()) {
      const bool is_matmul = is_product(node) && node.op != Op::attention;
      if (!is_matmul && std::ranges::none_of(node.operands, is_packed))
        demand_.packed[node.position].reset();
    }
    std::erase_if(demand_.sinks, [&](const Sink& sink) {
      return !is_packed(sink.reader->operands[sink.operand]);
    });
    const std::vector<bool> is_bounded = find_bounded_nodes(graph_);
    for (const Node& node : graph_.nodes()) {
      if (node.op != Op::attention || !hides_tokens(node)) continue;
      for (const Value operand : std::span(node.operands).first(2))
        demand_.has_bounded_scores &= is_bounded[operand.node().position];
    }
  }

  const Graph& graph_;
  const std::vector<bool>& reads_data_;
  std::vector<bool> is_late_;
  std::vector<TokenNeed> needs_;  ///< By node.
  Demand demand_;
};

/// Those of the last attentions come first, since sizes that broadcast have met by then.
std::vector<TokenSpace> candidate_spaces(const Graph& graph, const std::vector<bool>& reads_data) {
  std::vector<TokenSpace> spaces;
  const auto add = [&](const TokenSpace& space) {
    const auto is_usable = [&](Expr size) {
      return size.range().high > 0 && graph.is_known_at_entry(size);
    };
    if (spaces.size() < max_spaces && space.length.range().high > 1 &&
        std::ranges::all_of(space.shape(), is_usable) && std::ranges::count(spaces, space) == 0)
      spaces.push_back(space);
  };
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (has_mask_from_data(node, reads_data)) add(space_of_keys(node));
  }
  if (std::ranges::any_of(graph.nodes(), [](const Node& x) { return x.op == Op::attention; }))
    return spaces;
  for (const Input& input : graph.inputs()) {
    if (input.value.rank() == 2 && !is_float(input.value.dtype()))
      add({input.value.shape()[0], input.value.shape()[1]});
  }
  return spaces;
}

std::string describe(const Graph& graph, const Demand& demand) {
  const auto share = [&](bool of_attentions) {
    int packed = 0;
    int all = 0;
    for (const Node& node : graph.nodes()) {
      if (!is_product(node) || (node.op == Op::attention) != of_attentions) continue;
      ++all;
      packed += static_cast<int>(demand.is_packed(node));
    }
    return strformat("{} of {}", packed, all);
  };
  return strformat(
      "{} matmuls and {} attentions skip the positions of [{}, {}] that reach no result",
      share(false), share(true), demand.space.sequences, demand.space.length);
}

}  // namespace

std::vector<bool> find_data_readers(const Graph& graph) {
  return propagate(graph, [](const Node& node, auto reads_data) {
    return (node.op == Op::input && !node.types[0].is_scalar()) ||
           std::ranges::any_of(node.operands, reads_data);
  });
}

bool has_mask_from_data(const Node& node, const std::vector<bool>& reads_data) {
  return node.op == Op::attention &&
         std::ranges::any_of(std::span(node.operands).subspan(3),
                             [&](Value mask) { return mask && reads_data[mask.node().position]; });
}

PaddingSurvey survey_padding(const Graph& graph) {
  const std::vector<bool> reads_data = find_data_readers(graph);
  std::string obstacle;
  for (const TokenSpace& space : candidate_spaces(graph, reads_data)) {
    DemandFinder finder(graph, reads_data, space);
    if (std::optional<Demand> demand = finder.take()) {
      std::string note = describe(graph, *demand);
      return {std::move(demand), std::move(note)};
    }
    for (const Node& node : graph.nodes()) {
      if (obstacle.empty() && has_mask_from_data(node, reads_data) && space_of_keys(node) == space)
        obstacle = "nothing is skipped, because " + finder.why_whole(node);
    }
  }
  return {.note = obstacle};
}

}  // namespace supple::padding
