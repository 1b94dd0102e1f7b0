#include "driver/stages.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/counters.h"
#include "ir/constant.h"
#include "ir/transplant.h"
#include "sym/context.h"

namespace supple {
namespace {

void call_host(const HostFunction& host, std::span<const Type> types,
               std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  count_fallback(host.name);
  std::vector<Tensor> results = host.run(inputs);
  if (results.size() != outputs.size())
    fail("{} gave {} results, not {}", host.name, results.size(), outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() != types[i].dtype || results[i].rank() != types[i].shape.size()) {
      fail("{} gave {}, where PyTorch's trace had {} of rank {}", host.name, results[i],
           types[i].dtype, types[i].rank());
    }
  }
  std::ranges::move(results, outputs.begin());
}

/// The symbols that some nodes and checks mention.
struct Mentions {
  void add(Expr size) {
    std::ranges::copy(sym::symbols_in(size), std::inserter(symbols, symbols.end()));
  }

  void add(const Type& type) {
    for (const Expr size : type.shape) add(size);
    add(type.length);
  }

  void add(const sym::Check& check) {
    add(check.constraint.lhs);
    add(check.constraint.rhs);
  }

  void add(const Node& node) {
    for_each_size(node.attributes, [&](Expr size) { add(size); });
    for (const Type& type : node.types) add(type);
    for (const Region& region : node.regions) {
      for (const Input& input : region->inputs()) add(input.declared);
      for (const sym::Check& check : region->checks()) add(check);
      for (const Node& inner : region->nodes()) add(inner);
    }
  }

  std::set<Expr> symbols;
};

/// By node: whether it is a step on the way to an attention's mask that any block can repeat. A
/// mask that passed between blocks would take memory in the square of the length.
std::vector<bool> find_mask_steps(const Graph& graph) {
  // Bounds the depth to which copying one recurses.
  constexpr int max_steps = 64;
  std::vector<int> steps_left(graph.nodes().size());
  std::vector<bool> found(steps_left.size());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const bool is_cheap = has_trait(node.op, trait::view) || has_trait(node.op, trait::generator) ||
                          has_trait(node.op, trait::elementwise) || node.op == Op::gather;
    found[node.position] = is_cheap && steps_left[node.position] > 0;
    const std::optional<size_t> first = first_mask(node.op);
    if (!first && !found[node.position]) continue;
    const std::span<const Value> operands = node.operands;
    for (const Value operand : first ? operands.subspan(*first, 4) : operands) {
      if (!operand) continue;
      int& left = steps_left[operand.node().position];
      left = std::max(left, first ? max_steps : steps_left[node.position] - 1);
    }
  }
  return found;
}

class StageBuilder {
 public:
  StageBuilder(Routine& routine, const Graph& graph, const Settings& settings, Pipeline& pipeline,
               std::vector<RoutinePart>& parts)
      : routine_(routine), graph_(graph), settings_(settings), pipeline_(pipeline), parts_(parts) {}

  void build();

 private:
  /// A block as it is being put together.
  struct Draft {
    Transplant copy;
    Stage stage;
  };

  /// What one block holds, and the barriers that follow it.
  struct Level {
    std::vector<const sym::Check*> checks;
    std::vector<const Node*> nodes;
    std::vector<size_t> outputs;  ///< The positions of the graph's outputs that it gives.
    std::vector<const Node*> barriers;
    std::vector<size_t> branch_outputs;  ///< Those that the barriers give.
  };

  void assign_levels();
  /// The values, free ones included, that a block needs in order to have `value`. It leaves out
  /// those in `seen`, and adds the others to that.
  [[nodiscard]] Values needed_for(Value value, std::unordered_set<Value>& seen) const;
  [[nodiscard]] std::vector<Level> group_by_level() const;
  [[nodiscard]] int level_of(Expr size) const;
  [[nodiscard]] int level_of(const sym::Check& check) const;
  void add_block(const Level& level);
  /// The symbols that are bound by now, of those that the level's block or the node mentions.
  [[nodiscard]] Shape symbols_for(const Level& level) const;
  [[nodiscard]] Shape symbols_for(const Node& node) const;
  [[nodiscard]] Shape bound_among(const Mentions& mentions) const;
  void add_symbols(Draft& draft, const Shape& symbols) const;
  Value import(Draft& draft, Value value);
  void add_barrier(const Node& node);
  Stage::Action action_of(const Node& node, const Shape& symbols);
  size_t tensor_of(Value value);
  void measure(const Shape& shape, size_t tensor);
  std::shared_ptr<Routine> compile_region(const Graph& region, const Shape& symbols);
  void free_after_last_reads();

  Routine& routine_;
  const Graph& graph_;
  const Settings& settings_;
  Pipeline& pipeline_;
  std::vector<RoutinePart>& parts_;
  int last_level_ = 0;
  std::vector<int> levels_;  ///< By node: its block, or the block that a barrier follows.
  /// By node: a constant, a view of one, or a step of a mask. It is copied where it is used.
  std::vector<bool> is_free_;
  std::unordered_map<Expr, int> symbol_levels_;
  std::unordered_set<Value> crossing_;  ///< Read outside the block that computes them.
  std::unordered_map<Value, size_t> tensors_;
  std::map<Expr, size_t> symbols_;  ///< Those bound so far, each with the tensor of its value.
};

void StageBuilder::build() {
  assign_levels();
  for (const Input& input : graph_.inputs()) tensors_[input.value] = routine_.tensor_count++;
  routine_.outputs.resize(graph_.outputs().size());
  for (const Level& level : group_by_level()) {
    const bool is_first = routine_.blocks.empty();
    add_block(level);
    for (const Input& input : is_first ? std::span(graph_.inputs()) : std::span<const Input>()) {
      if (input.symbol) symbols_[*input.symbol] = tensors_[input.value];
      measure(input.declared.shape, tensors_[input.value]);
    }
    // Constants come first, so that loops are neighbours and can run side by side.
    for (const Node* node : level.barriers) {
      for (const Value operand : node->operands) tensor_of(operand);
    }
    for (const Node* node : level.barriers) add_barrier(*node);
    for (const size_t i : level.branch_outputs)
      routine_.outputs[i] = tensors_.at(graph_.outputs()[i].value);
  }
  free_after_last_reads();
}

int StageBuilder::level_of(Expr size) const {
  int level = 0;
  for (const Expr symbol : sym::symbols_in(size)) {
    if (const auto found = symbol_levels_.find(symbol); found != symbol_levels_.end())
      level = std::max(level, found->second);
  }
  return level;
}

int StageBuilder::level_of(const sym::Check& check) const {
  return std::max(level_of(check.constraint.lhs), level_of(check.constraint.rhs));
}

void StageBuilder::assign_levels() {
  const auto ready_at = [&](Value value) {
    return levels_[value.node().position] + (is_barrier(value.node()) ? 1 : 0);
  };
  const std::vector<bool> is_mask_step = find_mask_steps(graph_);
  std::map<int, std::unordered_set<Value>> read_at_level;
  for (const Node& node : graph_.nodes()) {
    int level = 0;
    for_each_size(node.attributes, [&](Expr size) { level = std::max(level, level_of(size)); });
    for (const Value operand : node.operands) {
      if (operand) level = std::max(level, ready_at(operand));
    }
    if (is_barrier(node)) {
      // Effects keep their order, and a region waits for the sizes that it uses.
      level = std::max(level, last_level_ - 1);
      Mentions mentions;
      if (!node.regions.empty()) mentions.add(node);
      for (const Expr symbol : mentions.symbols) level = std::max(level, level_of(symbol));
      last_level_ = level + 1;
      for (const Expr symbol : symbols_bound_by(node)) {
        if (!graph_.is_known_at_entry(symbol)) symbol_levels_.try_emplace(symbol, level + 1);
      }
    }
    levels_.push_back(level);
    is_free_.push_back(
        is_mask_step[node.position] ||
        constant_of(node.types.empty() ? Value() : node) != nullptr ||
        (has_trait(node.op, trait::view) && is_free_[node.operands[0].node().position]));
    for (const Value operand : node.operands) {
      if (operand && is_barrier(node)) crossing_.insert(operand);
      for (const Value read : needed_for(operand, read_at_level[level])) {
        const size_t position = read.node().position;
        if (!is_free_[position] && levels_[position] != level) crossing_.insert(read);
      }
    }
  }
}

Values StageBuilder::needed_for(Value value, std::unordered_set<Value>& seen) const {
  Values needed;
  const auto add = [&](Value next) {
    if (next && seen.insert(next).second) needed.push_back(next);
  };
  add(value);
  for (size_t visited = 0; visited < needed.size();) {
    const Node& node = needed[visited++].node();
    if (is_free_[node.position]) std::ranges::for_each(node.operands, add);
  }
  return needed;
}

std::vector<StageBuilder::Level> StageBuilder::group_by_level() const {
  std::vector<Level> levels(last_level_ + 1);
  for (const sym::Check& check : graph_.checks()) levels[level_of(check)].checks.push_back(&check);
  for (const Node& node : graph_.nodes()) {
    Level& level = levels[levels_[node.position]];
    if (node.op != Op::input) (is_barrier(node) ? level.barriers : level.nodes).push_back(&node);
  }
  std::unordered_set<Value> handed_on;
  for (size_t i = 0; i < graph_.outputs().size(); ++i) {
    // Outputs are fresh, so the last block copies those that no block computes. Those of a branch
    // are fresh already.
    const Node& node = graph_.outputs()[i].value.node();
    if (node.op == Op::if_ && handed_on.insert(graph_.outputs()[i].value).second) {
      levels[levels_[node.position]].branch_outputs.push_back(i);
      continue;
    }
    const bool is_computed = !is_barrier(node) && node.op != Op::input;
    levels[is_computed ? levels_[node.position] : last_level_].outputs.push_back(i);
  }
  return levels;
}

Shape StageBuilder::symbols_for(const Level& level) const {
  Mentions mentions;
  std::unordered_set<Value> seen;
  const auto add_imported = [&](Value imported) {
    for (const Value value : needed_for(imported, seen)) {
      mentions.add(value.type());
      if (is_free_[value.node().position]) mentions.add(value.node());
    }
  };
  for (const sym::Check* check : level.checks) mentions.add(*check);
  for (const Node* node : level.nodes) {
    mentions.add(*node);
    for (const Value operand : node->operands) {
      if (operand) add_imported(operand);
    }
  }
  for (const size_t i : level.outputs) add_imported(graph_.outputs()[i].value);
  return bound_among(mentions);
}

Shape StageBuilder::symbols_for(const Node& node) const {
  Mentions mentions;
  if (!node.regions.empty()) mentions.add(node);
  return bound_among(mentions);
}

Shape StageBuilder::bound_among(const Mentions& mentions) const {
  Shape bound;
  std::ranges::copy_if(mentions.symbols, std::back_inserter(bound),
                       [&](Expr symbol) { return symbols_.contains(symbol); });
  return bound;
}

void StageBuilder::add_symbols(Draft& draft, const Shape& symbols) const {
  Graph& graph = draft.copy.graph();
  for (const Expr symbol : symbols) {
    // What narrowed its range has been checked by now.
    draft.copy.fix(symbol, add_size_input(graph, symbol.node().name, symbol.range()));
    draft.stage.inputs.push_back(symbols_.at(symbol));
  }
}

Value StageBuilder::import(Draft& draft, Value value) {
  if (!value || draft.copy.has(value)) return draft.copy[value];
  if (is_free_[value.node().position]) {
    for (const Value operand : value.node().operands) import(draft, operand);
    draft.copy.copy(value.node());
  } else {
    const std::string name = strformat("value {}", draft.stage.inputs.size());
    draft.copy.assign(value, draft.copy.graph().add_input(name, draft.copy(value.type())));
    draft.stage.inputs.push_back(tensors_.at(value));
  }
  return draft.copy[value];
}

void StageBuilder::add_block(const Level& level) {
  Draft draft;
  Graph& graph = draft.copy.graph();
  const bool is_first = routine_.blocks.empty();
  if (is_first) {
    for (const Input& input : graph_.inputs()) draft.copy.copy(input);
  } else {
    add_symbols(draft, symbols_for(level));
  }
  const size_t given_checks = graph.checks().size();
  for (const sym::Check* check : level.checks) draft.copy.copy(*check);
  const auto give = [&](Value value) {
    graph.add_output(strformat("value {}", routine_.tensor_count), import(draft, value));
    return draft.stage.outputs.emplace_back(routine_.tensor_count++);
  };
  for (const Node* node : level.nodes) {
    for (const Value operand : node->operands) import(draft, operand);
    if (!draft.copy.has(*node)) draft.copy.copy(*node);
    for (const Value result : node->results()) {
      if (crossing_.contains(result) && constant_of(result) == nullptr)
        tensors_[result] = give(result);
    }
  }
  for (const size_t i : level.outputs) routine_.outputs[i] = give(graph_.outputs()[i].value);
  if (!is_first && graph.outputs().empty() && graph.checks().size() == given_checks) return;

  auto block = std::make_unique<Block>(graph, settings_, pipeline_);
  parts_.push_back({block.get()});
  draft.stage.action = action::RunBlock{routine_.blocks.size()};
  routine_.blocks.push_back(std::move(block));
  routine_.stages.push_back(std::move(draft.stage));
}

size_t StageBuilder::tensor_of(Value value) {
  const auto [entry, is_new] = tensors_.try_emplace(value, routine_.tensor_count);
  if (!is_new) return entry->second;
  SUPPLE_ASSERT(constant_of(value) != nullptr);
  routine_.stages.push_back(
      {.outputs = {routine_.tensor_count++}, .action = action::GiveConstant{*constant_of(value)}});
  return entry->second;
}

void StageBuilder::measure(const Shape& shape, size_t tensor) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].kind() != sym::Kind::symbol || symbols_.contains(shape[axis])) continue;
    symbols_[shape[axis]] = routine_.tensor_count;
    routine_.stages.push_back({{tensor}, {routine_.tensor_count++}, action::Measure{axis}});
  }
}

std::shared_ptr<Routine> StageBuilder::compile_region(const Graph& region, const Shape& symbols) {
  Draft draft;
  add_symbols(draft, symbols);
  for (const Input& input : region.inputs()) {
    const Type type = draft.copy(input.declared);
    // An integer argument of a region around this one is among the symbols.
    std::string name = "argument " + input.name;
    while (std::ranges::count(draft.copy.graph().inputs(), name, &Input::name) > 0) name += '\'';
    draft.copy.assign(input.value, draft.copy.graph().add_input(name, type));
  }
  parts_.push_back({.text = "{"});
  auto routine = compile_routine(draft.copy.finish(region), settings_, pipeline_, parts_);
  parts_.push_back({.text = "}"});
  return routine;
}

Stage::Action StageBuilder::action_of(const Node& node, const Shape& symbols) {
  std::vector<std::shared_ptr<Routine>> regions;
  for (const Region& region : node.regions) regions.push_back(compile_region(*region, symbols));
  switch (node.op) {
    case Op::if_: return action::Branch{symbols.size(), std::move(regions)};
    case Op::loop:
      return action::Loop{symbols.size(), static_cast<size_t>(node.attributes.size.constant()),
                          regions[0]};
    case Op::seed:
    case Op::next_seed: return action::DrawSeed();
    case Op::read_size: return action::ReadSize{place_of(node)};
    default:
      return action::CallHost{[host = node.attributes.host, types = node.types,
                               place = place_of(node)](auto inputs, auto outputs) {
        at_place([&] { return place; }, [&] { call_host(*host, types, inputs, outputs); });
      }};
  }
}

void StageBuilder::add_barrier(const Node& node) {
  const std::string detail = node.attributes.host ? " " + node.attributes.host->name : "";
  parts_.push_back({.text = strformat("{}{}  {}", node.op, detail, node.origin)});
  const Shape symbols = symbols_for(node);
  Stage stage{.action = action_of(node, symbols)};
  for (const Expr symbol : symbols) stage.inputs.push_back(symbols_.at(symbol));
  for (const Value operand : node.operands) stage.inputs.push_back(tensor_of(operand));
  for (const Value result : node.results())
    stage.outputs.push_back(tensors_[result] = routine_.tensor_count++);
  routine_.stages.push_back(std::move(stage));
  if (node.op == Op::read_size) symbols_[node.attributes.size] = tensors_[node];
  for (const Value result : node.results()) measure(result.shape(), tensors_[result]);
}

void StageBuilder::free_after_last_reads() {
  std::unordered_set<size_t> needed(routine_.outputs.begin(), routine_.outputs.end());
  for (Stage& stage : routine_.stages | std::views::reverse) {
    for (const auto* touched : {&stage.outputs, &stage.inputs}) {
      for (const size_t tensor : *touched) {
        if (needed.insert(tensor).second) stage.last_reads.push_back(tensor);
      }
    }
  }
}

}  // namespace

std::shared_ptr<Routine> compile_routine(const Graph& graph, const Settings& settings,
                                         Pipeline& pipeline, std::vector<RoutinePart>& parts) {
  auto routine = std::make_shared<Routine>();
  if (std::ranges::any_of(graph.nodes(), is_barrier)) {
    StageBuilder(*routine, graph, settings, pipeline, parts).build();
    return routine;
  }
  auto block = std::make_unique<Block>(graph, settings, pipeline);
  parts.push_back({block.get()});
  routine->blocks.push_back(std::move(block));
  return routine;
}

}  // namespace supple
