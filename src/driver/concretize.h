// The facts about a call that allow a simpler plan, and the graph that assumes them.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ir/graph.h"
#include "runtime/plan.h"

namespace supple {

/// What is true of one call, as bytes that tell its plan from the others. It is empty when no
/// predicate holds and each input is row-major.
class Facts {
 public:
  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  friend class Concretizer;
  std::array<char, 512> bytes_;
  size_t size_ = 0;
};

/// Asks the fewest questions that matter to a graph: whether an extent is 0, whether an extent that
/// may broadcast is 1, and how each input is laid out.
class Concretizer {
 public:
  /// Gives each size that it asks about a slot in `general`, the plan for `graph`, which must
  /// outlive this.
  Concretizer(const Graph& graph, Plan& general);

  /// Whether even a call of which no fact holds gains from a plan of its own.
  [[nodiscard]] bool may_broadcast() const { return may_broadcast_; }

  /// `values` are the general plan's for this call. It allocates nothing.
  void observe(std::span<const Tensor> inputs, std::span<const int64_t> values, Facts& facts) const;

  /// The graph for calls with these facts. It takes the inputs that `adapt` gives.
  [[nodiscard]] Graph concretize(const Graph& graph, std::string_view facts) const;

  /// The facts in words, with the op that made each matter.
  [[nodiscard]] std::string describe(const Graph& graph, std::string_view facts) const;

  /// Whether the graph for these facts takes other inputs than the call's own.
  [[nodiscard]] bool changes_inputs(std::string_view facts) const;
  /// Those inputs: each symbol, and then for a strided input its span of memory and the strides
  /// that are not known. They point into `inputs` and `values`.
  void adapt(std::string_view facts, std::span<const Tensor> inputs,
             std::span<const int64_t> values, std::vector<Tensor>& adapted) const;

 private:
  struct Predicate {
    Expr size;
    int64_t value = 0;  ///< It holds when the size has this value: 0 or 1.
    Slot slot = 0;
    const Node* asker = nullptr;
  };

  void ask(Expr size, int64_t value, const Node& asker, Plan& general);

  std::vector<Predicate> predicates_;
  std::vector<std::pair<Expr, Slot>> symbols_;
  std::vector<bool> takes_any_strides_;  ///< By input.
  bool may_broadcast_ = false;
};

}  // namespace supple
