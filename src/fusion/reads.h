// Which elements of its operands one element of a node reads. Partitioning and lowering share it.
#pragma once

#include <vector>

#include "ir/index_map.h"

namespace supple {

struct Read {
  Value operand;
  Index index;
  /// The read happens only where each of these is at least 0.
  std::vector<Expr> conditions;
};

/// The reads of a view, an elementwise op, a cat or a pad, and those of a gather's indices. Reads
/// that provably never happen are left out. A pad's fill comes last.
std::vector<Read> reads_of(const Node& node, const Index& index);

/// The index into a gather's table, given the value of each of its indices.
Index table_index(const Node& gather, const Index& index, const std::vector<Expr>& picks);

/// The sizes other than 1 that a reduction folds over.
Shape reduced_sizes(const Node& reduction);
/// The index into a reduction's operand, given one variable for each of its `reduced_sizes`.
Index reduced_index(const Node& reduction, const Index& index, const std::vector<Expr>& inner);

/// Whether the node reduces long columns in each of a batch of wide matrices, as an instance norm
/// does with channels last. A kernel that also went on to use the result would walk down a few
/// columns at a time, again and again, where separate kernels can sweep the rows in order.
inline bool reduces_tall_columns(const Node& node) {
  constexpr int64_t min_columns = 32;
  constexpr int64_t max_short_column = 256;
  if (!has_trait(node.op, trait::reduction)) return false;
  const Shape& shape = node.operands[0].shape();
  const Axes& axes = node.attributes.axes;
  return !axes.empty() && axes.front() > 0 && axes.back() + 1 < std::ssize(shape) &&
         shape.back().range().low >= min_columns &&
         element_count(reduced_sizes(node)).range().high > max_short_column;
}

}  // namespace supple
