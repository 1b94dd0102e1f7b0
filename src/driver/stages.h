// Cutting a graph at its effects and its control flow.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "driver/routine.h"
#include "ir/transplant.h"

namespace supple {

/// Whether the node runs between blocks, and not in one.
inline bool is_barrier(const Node& node) {
  return has_trait(node.op, trait::effect) || !node.regions.empty();
}

/// Each node runs in the earliest block that can hold it, so there are as few as possible.
class StageBuilder {
 public:
  StageBuilder(Routine& routine, const Graph& graph, const Settings& settings, Pipeline& pipeline)
      : routine_(routine), graph_(graph), settings_(settings), pipeline_(pipeline) {}

  void build();

 private:
  /// A block as it is being put together.
  struct Draft {
    Transplant copy;
    Routine::Stage stage;
  };

  void assign_levels();
  [[nodiscard]] int level_of(Expr size) const;
  [[nodiscard]] int level_of(const sym::Check& check) const;
  void add_block(int level);
  void add_symbols(Draft& draft) const;
  Value import(Draft& draft, Value value);
  void add_barrier(const Node& node);
  size_t tensor_of(Value value);
  void measure(const Shape& shape, size_t tensor);
  std::shared_ptr<const Routine> compile_region(const Graph& region);
  void free_after_last_reads();

  Routine& routine_;
  const Graph& graph_;
  const Settings& settings_;
  Pipeline& pipeline_;
  int last_level_ = 0;
  std::vector<int> levels_;    ///< By node: its block, or the block that a barrier follows.
  std::vector<bool> is_free_;  ///< By node: a constant or a view of one, copied where it is used.
  std::unordered_map<Expr, int> symbol_levels_;
  std::unordered_set<Value> crossing_;  ///< Read outside the block that computes them.
  std::unordered_map<Value, size_t> tensors_;
  std::map<Expr, size_t> symbols_;  ///< Those bound so far, each with the tensor of its value.
};

}  // namespace supple
