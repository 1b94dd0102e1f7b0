// The engine under every pass: copy a graph node by node, replacing some on the way.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace supple {

/// Given a node that has just been copied into the new graph, returns values of the same types to
/// use in place of its results, or nothing to keep it. It may add nodes to that graph.
using Replace = FunctionRef<std::optional<Values>(const Node&)>;

/// Rewrites `graph` and its regions in order, so a node's operands are already rewritten when
/// `replace` sees it. Sizes are simplified under all the checks, and unused nodes are dropped.
[[nodiscard]] Graph rewrite(const Graph& graph, Replace replace);

/// The same for nodes with one result. An absent value keeps the node.
[[nodiscard]] Graph rewrite_values(const Graph& graph, FunctionRef<Value(Value)> replace);

/// The same with nothing replaced.
[[nodiscard]] Graph rebuild(const Graph& graph);

/// Copies nodes from one graph to its successor, for passes that need more control.
class GraphCopier {
 public:
  /// Starts the new graph with the inputs of `source`.
  explicit GraphCopier(const Graph& source);

  /// The new graph's counterpart of an old value.
  Value operator[](Value old) const;
  /// Copies a node, passing each of its regions through `pass`.
  const Node& copy(const Node& old, const std::function<Graph(const Graph&)>& pass = rebuild);
  /// Makes `results` the counterparts of the old node's.
  void assign(const Node& old, Values results);
  [[nodiscard]] Graph& graph() { return graph_; }
  /// Adds the outputs, drops unused nodes, and hands the new graph over.
  [[nodiscard]] Graph finish();

 private:
  const Graph& source_;
  Graph graph_;
  std::vector<Values> counterparts_;
};

}  // namespace supple
