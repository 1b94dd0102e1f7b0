// A kernel's work for one element, before any loop is chosen.
#pragma once

#include <string>

#include "fusion/partition.h"
#include "fusion/statement.h"

namespace supple {

struct Failure {
  std::string place;
  std::optional<Expr> limit;  ///< The size that an index must be below; none for a division.
};

/// The most buffers in a library call's epilogue.
inline constexpr size_t max_epilogue_buffers = 32;

struct Dataflow {
  sym::Context* sizes = nullptr;
  std::vector<Expr> outer;  ///< The variables that are not inner, outermost first.
  std::vector<Expr> inner;
  /// In order of dependence, each with its position as its register.
  std::vector<Statement> statements;
  /// The stored values that it touches. An absent one is the memory for partial reductions.
  Values buffers;
  std::vector<Failure> failures;
  std::vector<const Node*> nodes;  ///< What was fused, in the graph's order.
  Expr extent;                     ///< It has nothing to do when this is 0.
  bool is_tiled = false;           ///< Whether it reads its last two outer variables transposed.
  int64_t next_variable = first_late_variable;

  Expr new_variable(Expr extent_of_it);
  /// The position of a value among the buffers, to which it is added if it is new.
  int buffer_of(Value value);
  /// The buffers of its loads, or of its stores, each once.
  [[nodiscard]] Values touched_by(Statement::Kind kind) const;
  void substitute(Expr variable, Expr value);
  /// Drops the statements that no store needs, and the buffers that none touches.
  void prune();
};

/// Puts nodes in the graph's order, each once.
void put_in_order(std::vector<const Node*>& nodes);

/// Folds the group's views into the offsets of its loads, and spells out each cast and check. The
/// root is the first buffer, and its store the last statement. New variables are numbered from
/// `first_variable`.
Dataflow lower_group(const Group& group, const Storage& storage, int64_t first_variable);

}  // namespace supple
