#include "driver/stages.h"

#include <algorithm>

#include "driver/barriers.h"
#include "ir/constant.h"
#include "sym/context.h"

namespace supple {

void StageBuilder::build() {
  assign_levels();
  for (const Input& input : graph_.inputs()) tensors_[input.value] = routine_.tensor_count_++;
  routine_.outputs_.resize(graph_.outputs().size());
  for (int level = 0; level <= last_level_; ++level) {
    add_block(level);
    for (const Input& input : level == 0 ? std::span(graph_.inputs()) : std::span<const Input>()) {
      if (input.symbol) symbols_[*input.symbol] = tensors_[input.value];
      measure(input.declared.shape, tensors_[input.value]);
    }
    for (const Node& node : graph_.nodes()) {
      if (is_barrier(node) && levels_[node.position] == level) add_barrier(node);
    }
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
  for (const Node& node : graph_.nodes()) {
    int level = 0;
    for_each_size(node.attributes, [&](Expr size) { level = std::max(level, level_of(size)); });
    for (const Value operand : node.operands) {
      if (operand) level = std::max(level, ready_at(operand));
    }
    if (is_barrier(node)) {
      // Effects keep their order, and a region may use any size that is known by then.
      level = std::max(level, node.regions.empty() ? last_level_ - 1 : last_level_);
      last_level_ = level + 1;
      for (const Expr symbol : symbols_bound_by(node)) {
        if (!graph_.is_known_at_entry(symbol)) symbol_levels_.try_emplace(symbol, level + 1);
      }
    }
    levels_.push_back(level);
    is_free_.push_back(
        constant_of(node.types.empty() ? Value() : node) != nullptr ||
        (has_trait(node.op, trait::view) && is_free_[node.operands[0].node().position]));
    for (const Value operand : node.operands) {
      const bool crosses = operand && !is_free_[operand.node().position] &&
                           levels_[operand.node().position] != level;
      if (operand && (crosses || is_barrier(node))) crossing_.insert(operand);
    }
  }
}

void StageBuilder::add_symbols(Draft& draft) const {
  Graph& graph = draft.copy.graph();
  for (const auto& [symbol, tensor] : symbols_) {
    // What narrowed its range has been checked by now.
    draft.copy.fix(symbol, add_size_input(graph, symbol.node().name, symbol.range()));
    draft.stage.inputs.push_back(tensor);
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

void StageBuilder::add_block(int level) {
  Draft draft;
  Graph& graph = draft.copy.graph();
  if (level == 0) {
    for (const Input& input : graph_.inputs()) draft.copy.copy(input);
  } else {
    add_symbols(draft);
  }
  const size_t given_checks = graph.checks().size();
  for (const sym::Check& check : graph_.checks()) {
    if (level_of(check) == level) draft.copy.copy(check);
  }
  const auto give = [&](Value value) {
    graph.add_output(strformat("value {}", routine_.tensor_count_), import(draft, value));
    return draft.stage.outputs.emplace_back(routine_.tensor_count_++);
  };
  const auto is_here = [&](const Node& node) {
    return levels_[node.position] == level && !is_barrier(node) && node.op != Op::input;
  };
  for (const Node& node : graph_.nodes()) {
    if (!is_here(node)) continue;
    for (const Value operand : node.operands) import(draft, operand);
    if (!draft.copy.has(node)) draft.copy.copy(node);
    for (const Value result : node.results()) {
      if (crossing_.contains(result) && constant_of(result) == nullptr)
        tensors_[result] = give(result);
    }
  }
  for (size_t i = 0; i < graph_.outputs().size(); ++i) {
    // Outputs are fresh, so the last block copies those that no block computes.
    const Node& node = graph_.outputs()[i].value.node();
    if (is_here(node) || (level == last_level_ && (is_barrier(node) || node.op == Op::input)))
      routine_.outputs_[i] = give(graph_.outputs()[i].value);
  }
  if (level > 0 && graph.outputs().empty() && graph.checks().size() == given_checks) return;

  const Block* block =
      routine_.blocks_.emplace_back(std::make_unique<Block>(graph, settings_, pipeline_)).get();
  if (level > 0) {
    draft.stage.run = [block](std::span<const Tensor> inputs, std::span<Tensor> outputs) {
      block->run(inputs, outputs, Misfit::raise);
    };
  }
  routine_.stages_.push_back(std::move(draft.stage));
  routine_.parts_.push_back({block});
}

size_t StageBuilder::tensor_of(Value value) {
  const auto [entry, is_new] = tensors_.try_emplace(value, routine_.tensor_count_);
  if (!is_new) return entry->second;
  SUPPLE_ASSERT(constant_of(value) != nullptr);
  routine_.stages_.push_back(
      {.outputs = {routine_.tensor_count_++},
       .run = [constant = *constant_of(value)](auto, auto outputs) { outputs[0] = constant; }});
  return entry->second;
}

void StageBuilder::measure(const Shape& shape, size_t tensor) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].kind() != sym::Kind::symbol || symbols_.contains(shape[axis])) continue;
    symbols_[shape[axis]] = routine_.tensor_count_;
    routine_.stages_.push_back({{tensor}, {routine_.tensor_count_++}, [axis](auto in, auto out) {
                                  out[0] = supple::tensor_of(in[0].shape()[axis], DType::i64);
                                }});
  }
}

std::shared_ptr<const Routine> StageBuilder::compile_region(const Graph& region) {
  Draft draft;
  add_symbols(draft);
  for (const Input& input : region.inputs()) {
    const Type type = draft.copy(input.declared);
    // An integer argument of a region around this one is among the symbols.
    std::string name = "argument " + input.name;
    while (std::ranges::count(draft.copy.graph().inputs(), name, &Input::name) > 0) name += '\'';
    draft.copy.assign(input.value, draft.copy.graph().add_input(name, type));
  }
  auto routine = std::make_shared<Routine>(draft.copy.finish(region), settings_, pipeline_);
  routine_.parts_.push_back({.text = "{"});
  std::ranges::copy(routine->parts(), std::back_inserter(routine_.parts_));
  routine_.parts_.push_back({.text = "}"});
  return routine;
}

void StageBuilder::add_barrier(const Node& node) {
  const std::string detail = node.attributes.host ? " " + node.attributes.host->name : "";
  routine_.parts_.push_back({.text = strformat("{}{}  {}", node.op, detail, node.origin)});
  Routine::Stage stage;
  Regions regions;
  for (const Region& region : node.regions) regions.routines.push_back(compile_region(*region));
  if (!node.regions.empty()) {
    for (const auto& [symbol, tensor] : symbols_) stage.inputs.push_back(tensor);
    regions.symbol_count = symbols_.size();
  }
  for (const Value operand : node.operands) stage.inputs.push_back(tensor_of(operand));
  for (const Value result : node.results())
    stage.outputs.push_back(tensors_[result] = routine_.tensor_count_++);
  stage.run = barrier_function(node, std::move(regions));
  routine_.stages_.push_back(std::move(stage));
  if (node.op == Op::read_size) symbols_[node.attributes.size] = tensors_[node];
  for (const Value result : node.results()) measure(result.shape(), tensors_[result]);
}

void StageBuilder::free_after_last_reads() {
  std::unordered_set<size_t> needed(routine_.outputs_.begin(), routine_.outputs_.end());
  for (Routine::Stage& stage : routine_.stages_ | std::views::reverse) {
    for (const auto* touched : {&stage.outputs, &stage.inputs}) {
      for (const size_t tensor : *touched) {
        if (needed.insert(tensor).second) stage.last_reads.push_back(tensor);
      }
    }
  }
}

}  // namespace supple
