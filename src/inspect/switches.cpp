#include "inspect/switches.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ops/math.h"

namespace supple::inspect {
namespace {

/// The results that follow from an input, a size or an effect. A pass is free to replace all
/// others.
Values varying_values(const Graph& graph) {
  std::vector<bool> varies;
  Values found;
  for (const Node& node : graph.nodes()) {
    const bool has_open_size =
        std::ranges::any_of(node.types, [](const Type& type) { return !static_dims(type.shape); });
    varies.push_back(node.op == Op::input || has_open_size || has_trait(node.op, trait::effect) ||
                     !node.regions.empty() || std::ranges::any_of(node.operands, [&](Value x) {
                       return x && varies[x.node().position];
                     }));
    for (const Value result : node.results()) {
      if (varies.back()) found.push_back(result);
    }
  }
  return found;
}

/// A copy whose outputs are `values`, by which they are found again after a pass.
Graph with_outputs(const Graph& graph, const Values& values) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::input) copier.copy(node);
  }
  for (const Value value : values)
    copier.graph().add_output(strformat("v{}", copier.graph().outputs().size()), copier[value]);
  return std::move(copier.graph());
}

class Switcher {
 public:
  Switcher(const Graph& graph, FunctionRef<Graph(Graph)> pass) : graph_(graph), copier_(graph) {
    const Values varying = varying_values(graph);
    changed_ = pass(with_outputs(graph, varying));
    for (size_t i = 0; i < varying.size(); ++i) {
      counterparts_[varying[i]] = changed_.outputs()[i].value;
      originals_.try_emplace(changed_.outputs()[i].value, varying[i]);
    }
  }

  Switched run() {
    std::string name = "layer";
    while (std::ranges::count(graph_.inputs(), name, &Input::name) > 0) name += '_';
    const Value chosen = copier_.graph().add_input(name, {DType::i64});
    std::vector<std::string> origins;
    for (const Node& node : graph_.nodes()) {
      if (node.op == Op::input) continue;
      const Node& plain = copier_.copy(node);
      if (!is_changed(node)) continue;
      const std::string origin = node.origin.empty() ? place_of(node) : node.origin;
      const int64_t layer = std::ranges::find(origins, origin) - origins.begin();
      if (layer == std::ssize(origins)) origins.push_back(origin);
      const Value other = copy_node(counterparts_.at(node).node());
      copier_.assign(node, {ops::where(ops::eq(chosen, layer), other, Value(plain))});
    }
    return {copier_.finish(), std::move(origins)};
  }

 private:
  [[nodiscard]] bool is_changed(const Node& node) const {
    if (node.types.size() != 1 || !node.regions.empty() || !counterparts_.contains(node))
      return false;
    return !is_same(node, counterparts_.at(node).node());
  }

  /// Whether `after` is the same op on the counterparts of the operands.
  [[nodiscard]] bool is_same(const Node& before, const Node& after) const {
    const auto corresponds = [&](Value old, Value now) {
      if (!old || !now) return !old && !now;
      const auto found = counterparts_.find(old);
      if (found != counterparts_.end()) return found->second == now;
      return is_same(old.node(), now.node());
    };
    return before.op == after.op && before.attributes == after.attributes &&
           std::ranges::equal(before.operands, after.operands, corresponds);
  }

  /// Copies a node of the changed graph, and what it needs that the first graph does not have.
  Value copy_node(const Node& node) {
    Values operands;
    for (const Value operand : node.operands) {
      const auto found = originals_.find(operand);
      if (found != originals_.end()) {
        operands.push_back(copier_[found->second]);
      } else {
        operands.push_back(operand ? Value(copy_node(operand.node()).node(), operand.result())
                                   : operand);
      }
    }
    return copier_.graph().add(node.op, std::move(operands), node.attributes);
  }

  const Graph& graph_;
  GraphCopier copier_;
  Graph changed_;
  std::unordered_map<Value, Value> counterparts_;  ///< In the changed graph.
  std::unordered_map<Value, Value> originals_;     ///< The inverse.
};

}  // namespace

Switched with_switches(const Graph& graph, FunctionRef<Graph(Graph)> pass) {
  return Switcher(graph, pass).run();
}

}  // namespace supple::inspect
