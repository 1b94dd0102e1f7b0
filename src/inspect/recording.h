// All that the interpreter computes in one run, from which any part of the graph can run alone.
#pragma once

#include <map>
#include <unordered_map>

#include "inspect/difference.h"
#include "ir/graph.h"

namespace supple::inspect {

/// What `seed` gives in a recording. Compiled code must be made to draw the same.
inline constexpr int64_t recorded_seed = 1;

/// A graph with inputs for it.
struct Example {
  Graph graph;
  std::vector<Tensor> inputs;
};

class Recording {
 public:
  /// Throws where a compiled program should. `graph` must outlive it.
  Recording(const Graph& graph, const std::vector<Tensor>& inputs);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Compares results with the recorded `values`, none of which may be a list. One that follows
  /// from a value that was computed in 16 bits is held to no more than those.
  [[nodiscard]] Difference compare(std::span<const Tensor> actual, const Values& values,
                                   std::optional<double> tolerance) const;

  /// The nodes that computing `outputs` needs, by position, if the results of the nodes that are
  /// `cut` are given.
  [[nodiscard]] std::vector<bool> needed_for(const Values& outputs,
                                             const std::vector<bool>& cut) const;
  /// A graph of those nodes. Its inputs are the given values and the sizes that these leave open.
  /// Throws if that part cannot stand alone.
  [[nodiscard]] Example excerpt(const Values& outputs, const std::vector<bool>& cut) const;

 private:
  struct Symbol {
    int64_t value = 0;
    const Node* binder = nullptr;
  };

  void note_symbols(Value value);
  /// Those of the nodes and the values that no node among them binds.
  [[nodiscard]] std::map<Expr, int64_t> open_symbols(const std::vector<bool>& needed,
                                                     const Values& given) const;

  const Graph& graph_;
  std::unordered_map<Value, Tensor> tensors_;
  std::map<Expr, Symbol> symbols_;
  std::vector<bool> is_coarse_;  ///< By node.
};

}  // namespace supple::inspect
