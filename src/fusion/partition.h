// Deciding which ops share a kernel.
#pragma once

#include <unordered_map>
#include <vector>

#include "fusion/storage.h"

namespace supple {

/// Loop variables are numbered in bands, so that those made at different stages never clash.
inline constexpr int64_t first_inner_variable = max_rank;
inline constexpr int64_t first_late_variable = 2 * max_rank;

/// One generated kernel: it computes `root`, and every value that it needs which is not stored.
struct Group {
  Value root;
  Index index;  ///< The root's own variables.
  /// The variables that the group's reductions all fold over; empty if it has none. They are among
  /// the root's when the reductions are broadcast back, as in a softmax.
  std::vector<Expr> inner;
  int size = 0;  ///< The nodes in it.
};

/// Walks the graph from its outputs, pulling each value into the kernel of its readers unless that
/// would compute it more than once, and adds the values that remain to `storage`. Each group has
/// one root, so no cycle can form, and the walk takes linear time.
///
/// Library ops must have had their operands stored. Returns the groups by their roots.
std::unordered_map<Value, Group> partition(const Graph& graph, Storage& storage);

}  // namespace supple
