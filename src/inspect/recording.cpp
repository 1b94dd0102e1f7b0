#include "inspect/recording.h"

#include <algorithm>

#include "ir/constant.h"
#include "ir/interpreter.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/transplant.h"
#include "ops/build.h"
#include "passes/lower/expand_composites.h"
#include "sym/context.h"

namespace supple::inspect {
namespace {

Graph with_recorded_seeds(const Graph& graph) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const bool draws = node.op == Op::seed || node.op == Op::next_seed;
    copier.assign(node, draws ? Values{ops::literal(copier.graph(), recorded_seed)}
                              : copier.copy(node, with_recorded_seeds).results());
  }
  return copier.finish();
}

/// Whether an input can stand for each of its results.
bool can_be_given(const Node& node) {
  return !node.operands.empty() && std::ranges::none_of(node.types, &Type::is_list);
}

/// Whether each node rounds to 16 bits, or follows one that does.
std::vector<bool> find_coarse_nodes(const Graph& graph) {
  std::vector<bool> is_coarse;
  for (const Node& node : graph.nodes()) {
    const bool computes = !node.operands.empty() && !has_trait(node.op, trait::view);
    is_coarse.push_back((computes && std::ranges::any_of(node.types, is_half, &Type::dtype)) ||
                        std::ranges::any_of(node.operands, [&](Value x) {
                          return x && is_coarse[x.node().position];
                        }));
  }
  return is_coarse;
}

}  // namespace

Recording::Recording(const Graph& graph, const std::vector<Tensor>& inputs)
    : graph_(graph), is_coarse_(find_coarse_nodes(graph)) {
  Transplant copy;
  for (size_t i = 0; i < inputs.size(); ++i) {
    copy.copy(graph.inputs()[i]);
    tensors_[graph.inputs()[i].value] = inputs[i];
  }
  for (const sym::Check& check : graph.checks()) copy.copy(check);
  Values computed;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    copy.copy(node);
    for (const Value result : node.results()) {
      if (result.type().is_list()) continue;
      copy.graph().add_output("", copy[result]);
      computed.push_back(result);
    }
  }
  const std::vector<Tensor> results =
      interpret(expand_composites(with_recorded_seeds(copy.graph())), inputs);
  for (size_t i = 0; i < results.size(); ++i) tensors_[computed[i]] = results[i];
  for (const Input& input : graph.inputs()) {
    if (input.symbol)
      symbols_[*input.symbol] = {std::get<int64_t>(element_at(tensors_[input.value], 0))};
    note_symbols(input.value);
  }
  for (const Value value : computed) note_symbols(value);
}

void Recording::note_symbols(Value value) {
  const Node* binder = value.op() == Op::input ? nullptr : &value.node();
  const Tensor& tensor = tensors_[value];
  if (value.op() == Op::read_size)
    symbols_.try_emplace(value.attributes().size, std::get<int64_t>(element_at(tensor, 0)), binder);
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (value.shape()[axis].kind() == sym::Kind::symbol)
      symbols_.try_emplace(value.shape()[axis], tensor.shape()[axis], binder);
  }
}

Difference Recording::compare(std::span<const Tensor> actual, const Values& values,
                              std::optional<double> tolerance) const {
  std::vector<Tensor> expected;
  std::vector<bool> is_coarse;
  for (const Value value : values) {
    expected.push_back(tensors_.at(value));
    is_coarse.push_back(is_coarse_[value.node().position]);
  }
  return inspect::compare(actual, expected, tolerance, is_coarse);
}

std::vector<bool> Recording::needed_for(const Values& outputs, const std::vector<bool>& cut) const {
  std::vector<bool> needed(graph_.nodes().size());
  for (const Value output : outputs) needed[output.node().position] = true;
  for (const Node& node : graph_.nodes() | std::views::reverse) {
    if (node.op == Op::input || (cut[node.position] && can_be_given(node)))
      needed[node.position] = false;
    for (const Value operand : node.operands) {
      if (operand && needed[node.position]) needed[operand.node().position] = true;
    }
  }
  return needed;
}

std::map<Expr, int64_t> Recording::open_symbols(const std::vector<bool>& needed,
                                                const Values& given) const {
  std::map<Expr, int64_t> open;
  const auto use = [&](Expr size) {
    for (const Expr symbol : sym::symbols_in(size)) {
      const auto found = symbols_.find(symbol);
      if (found == symbols_.end()) fail("the size {} was not recorded", symbol);
      const auto [value, binder] = found->second;
      if (binder == nullptr || !needed[binder->position]) open[symbol] = value;
    }
  };
  for (const Value value : given) std::ranges::for_each(value.shape(), use);
  for (const Node& node : graph_.nodes()) {
    if (!needed[node.position]) continue;
    for_each_size(node.attributes, use);
    // A region may use any size that is known by then.
    for (const auto& [symbol, known] : symbols_) {
      if (!node.regions.empty() &&
          (known.binder == nullptr || known.binder->position < node.position))
        use(symbol);
    }
  }
  return open;
}

Example Recording::excerpt(const Values& outputs, const std::vector<bool>& cut) const {
  const std::vector<bool> needed = needed_for(outputs, cut);
  Values given;
  const auto take = [&](Value value) {
    if (value && !needed[value.node().position] && std::ranges::count(given, value) == 0)
      given.push_back(value);
  };
  for (const Node& node : graph_.nodes()) {
    if (needed[node.position]) std::ranges::for_each(node.operands, take);
  }
  std::ranges::for_each(outputs, take);

  Transplant copy;
  std::vector<Tensor> inputs;
  const std::map<Expr, int64_t> open = open_symbols(needed, given);
  for (const auto& [symbol, value] : open) {
    const auto has_it = [&, symbol = symbol](Value x) {
      return std::ranges::count(x.shape(), symbol) > 0;
    };
    if (std::ranges::any_of(given, has_it)) continue;
    add_size_input(copy.graph(), symbol.node().name, symbol.range());
    inputs.push_back(tensor_of(value, DType::i64));
  }
  for (const Value value : given) {
    std::string name = strformat("v{}", value.node().position);
    while (std::ranges::count(copy.graph().inputs(), name, &Input::name) > 0 ||
           graph_.sizes().has_symbol(name)) {
      name += '_';
    }
    copy.assign(value, copy.graph().add_input(name, copy(value.type())));
    inputs.push_back(tensors_.at(value));
  }
  for (const sym::Check& check : graph_.checks()) {
    if (std::ranges::all_of(sym::symbols_in(check.constraint),
                            [&](Expr symbol) { return open.contains(symbol); })) {
      copy.copy(check);
    }
  }
  for (const Node& node : graph_.nodes()) {
    if (needed[node.position]) copy.copy(node);
  }
  for (const Value output : outputs)
    copy.graph().add_output(default_output_name(copy.graph().outputs().size()), copy[output]);
  return {std::move(copy.graph()), std::move(inputs)};
}

}  // namespace supple::inspect
