#include "inspect/work.h"

#include <algorithm>
#include <map>

#include "ir/constant.h"
#include "runtime/bind.h"
#include "sym/context.h"

namespace supple::inspect {
namespace {

Expr symbol_of(const SymbolSource& source, const Graph& graph) {
  const Input& input = graph.inputs()[source.input];
  return source.axis ? input.declared.shape[*source.axis] : *input.symbol;
}

}  // namespace

SizedPlan::SizedPlan(const CompiledPlan& variant, std::vector<int64_t> values)
    : variant_(variant), values_(std::move(values)) {
  for (const SymbolSource& source : variant.executor->plan().symbols)
    known_[symbol_of(source, variant.graph)] = values_[source.slot];
}

SizedPlan SizedPlan::typical(const CompiledPlan& variant) {
  const Plan& plan = variant.executor->plan();
  std::vector<int64_t> values = plan.sizes.blank_values();
  for (const SymbolSource& source : plan.symbols) {
    values[source.slot] =
        sym::substitute(sym::simplify(symbol_of(source, variant.graph)), [](Expr symbol) {
          return Expr(typical_size(symbol));
        }).constant();
  }
  const bool fits = plan.sizes.run(values);
  constexpr int64_t huge = int64_t{1} << 40;
  for (const Buffer& buffer : plan.buffers)
    values[buffer.bytes] = fits ? std::clamp<int64_t>(values[buffer.bytes], 0, huge) : 0;
  return {variant, std::move(values)};
}

std::string SizedPlan::symbols_text() const {
  return join(variant_.executor->plan().symbols, ", ", [&](const SymbolSource& source) {
    return strformat("{} = {}", symbol_of(source, variant_.graph), values_[source.slot]);
  });
}

ArenaLayout SizedPlan::arena() const {
  const Plan& plan = variant_.executor->plan();
  std::vector<int64_t> offsets(plan.arena.size());
  ArenaLayout layout{std::vector<ArenaLayout::Place>(plan.arena.size()),
                     lay_out_arena(plan, values_, offsets)};
  std::vector<int64_t> live(plan.steps.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) {
    const Buffer& buffer = plan.buffers[plan.arena[i].buffer];
    const Lifetime& lifetime = variant_.lifetimes[buffer.position];
    layout.places[buffer.position] = {offsets[i], values_[buffer.bytes]};
    for (size_t step = lifetime.first_step; step <= lifetime.last_step; ++step)
      live[step] += values_[buffer.bytes];
  }
  layout.live_bytes = std::ranges::max(live);
  return layout;
}

Dims SizedPlan::dims(const Shape& shape) {
  Dims result;
  for (const Expr size : shape) {
    if (!known_.contains(size))
      known_[size] = sym::substitute(size, [&](Expr s) { return Expr(known_.at(s)); }).constant();
    result.push_back(known_[size]);
  }
  return result;
}

double SizedPlan::count(Value value) {
  double product = 1;
  for (const int64_t size : dims(value.shape())) product *= static_cast<double>(size);
  return product;
}

double SizedPlan::operations(const Node& node) {
  const library::Descriptor* descriptor = library::descriptor_of(node.op);
  if (descriptor != nullptr && descriptor->operations != nullptr)
    return static_cast<double>(dims({descriptor->operations(node)})[0]);
  if (node.op == Op::copy) return 0;
  if (has_trait(node.op, trait::reduction)) return count(node.operands[0]);
  const bool computes =
      has_trait(node.op, trait::elementwise) || has_trait(node.op, trait::library);
  return computes ? count(node) : 0;
}

Work SizedPlan::work_of(const StepNote& note, const std::unordered_set<Value>& read_later) {
  Work work;
  // A slice or a gather needs only a part of what it reads, such as a few rows of a large table.
  std::unordered_map<Value, double> needed;
  const auto add_bytes = [&](Value value) {
    work.bytes +=
        std::min(needed[value], count(value)) * static_cast<double>(size_of(value.dtype()));
  };
  for (const auto& [value, reason] : note.writes) {
    needed[value] = count(value);
    if (reason == Boundary::output || read_later.contains(value)) add_bytes(value);
  }
  for (const Node* node : note.nodes) work.operations += operations(*node);
  const std::vector<const Node*> nodes = nodes_with_views(note);
  for (const Node* node : nodes | std::views::reverse) {
    const bool picks = has_trait(node->op, trait::view) || node->op == Op::gather;
    const library::Descriptor* descriptor = library::descriptor_of(node->op);
    const size_t read_count = std::min(
        node->operands.size(), descriptor != nullptr ? descriptor->counted_operands : SIZE_MAX);
    for (size_t i = 0; i < read_count; ++i) {
      const Value operand = node->operands[i];
      if (!operand) continue;
      const double elements =
          picks && i == 0 ? std::min(needed[*node], count(*node)) : count(operand);
      needed[operand] += elements;
    }
  }
  std::ranges::for_each(note.reads, add_bytes);
  return work;
}

std::vector<Work> SizedPlan::work() {
  std::unordered_set<Value> read_later;
  for (const StepNote& note : variant_.notes)
    read_later.insert(note.reads.begin(), note.reads.end());
  std::vector<Work> result;
  for (const StepNote& note : variant_.notes) result.push_back(work_of(note, read_later));
  return result;
}

ProductFormat product_format(const StepNote& note) {
  const Node& node = leading_node(note);
  const library::Descriptor* descriptor = library::descriptor_of(node.op);
  if (descriptor == nullptr || descriptor->operations == nullptr || node.operands.size() < 2)
    return {};
  const auto stored_dtype = [](Value value) {
    while (has_trait(value.op(), trait::view) || is_widening(value)) value = value.operand(0);
    return value.dtype();
  };
  return {stored_dtype(node.operands[0]), format_holding(stored_dtype(node.operands[1]))};
}

std::vector<const Node*> nodes_with_views(const StepNote& note) {
  std::map<size_t, const Node*> by_position;
  for (const Node* node : note.nodes) {
    by_position[node->position] = node;
    for (Value operand : has_trait(node->op, trait::library) ? node->operands : Values()) {
      while (operand && library::viewed_by(operand, library::Reads::halves_too) &&
             std::ranges::count(note.reads, operand) == 0) {
        by_position[operand.node().position] = &operand.node();
        operand = operand.operand(0);
      }
    }
  }
  std::vector<const Node*> nodes;
  for (const auto& [position, node] : by_position) nodes.push_back(node);
  return nodes;
}

}  // namespace supple::inspect
