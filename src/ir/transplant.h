// Copying nodes into a graph that has sizes of its own, so that it can learn facts which hold for
// it alone. The source graph is only read.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace supple {

class Transplant {
 public:
  [[nodiscard]] Graph& graph() { return graph_; }

  /// Replaces a symbol of the source with a size of the new graph. Others keep their names.
  void fix(Expr symbol, Expr value) { symbols_[symbol] = value; }
  Expr operator()(Expr size);
  Shape operator()(Shape sizes);
  Type operator()(Type type);

  /// Adds the counterpart of an input of the source.
  Value copy(const Input& input);
  void copy(const sym::Check& check);
  /// Its operands must have their counterparts.
  void copy(const Node& node);
  /// Copies the checks, the nodes and the outputs, once each input has its counterpart.
  Graph finish(const Graph& source);

  void assign(Value old, Value counterpart) { values_[old] = counterpart; }
  [[nodiscard]] bool has(Value old) const { return values_.contains(old); }
  Value operator[](Value old) const { return old ? values_.at(old) : old; }

 private:
  /// `fixed` has, by position, the constants that take the place of some of its inputs.
  Graph copy_region(const Graph& region, const Values& fixed);

  Graph graph_;
  std::unordered_map<Expr, Expr> symbols_;  ///< And the long sizes that have been copied.
  std::unordered_map<Value, Value> values_;
};

/// Adds an integer input that is checked to be in `range`, and returns its symbol.
Expr add_size_input(Graph& graph, const std::string& name, sym::Range range);

/// `graph` with constants in place of the inputs that `values` has a tensor for.
Graph freeze_inputs(const Graph& graph, std::span<const std::optional<Tensor>> values);

/// A copy that shares nothing that changes with `graph`, so what it comes to assume stays with it.
inline Graph with_own_sizes(const Graph& graph) {
  return freeze_inputs(graph, std::vector<std::optional<Tensor>>(graph.inputs().size()));
}

}  // namespace supple
