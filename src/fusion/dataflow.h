// One group's work for one element, before any loop is chosen.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/loop_ir.h"
#include "fusion/partition.h"

namespace supple {

struct Failure {
  std::string place;
  std::optional<Expr> limit;  ///< The size that an index must be below; none for a division.
};

struct Dataflow {
  std::vector<Expr> outer;  ///< The root's variables that are not inner, outermost first.
  std::vector<Expr> inner;
  /// In order of dependence, each with its position as its register. The last is the root's store.
  std::vector<Statement> statements;
  Values buffers;  ///< The stored values that it touches. The root is first.
  std::vector<Failure> failures;
  std::vector<const Node*> nodes;  ///< What was fused, in the graph's order.
  int64_t next_variable = first_late_variable;
};

/// Folds the group's views into the offsets of its loads, and spells out each cast and check.
Dataflow lower_group(const Group& group, const Storage& storage);

}  // namespace supple
