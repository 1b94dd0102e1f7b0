// Deciding which ops share a kernel.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "fusion/storage.h"

namespace supple {

/// Loop variables are numbered in bands, so that those made at different stages never clash.
inline constexpr int64_t first_inner_variable = max_rank;
inline constexpr int64_t first_late_variable = 2 * max_rank;

/// The work for one stored value, or for one piece of it: it computes every value that this needs
/// which is not stored.
struct Group {
  Value root;
  Shape shape;  ///< Of the root, or of the piece.
  Index index;  ///< A variable for each axis of that.
  /// Where the root is a cat or a pad, the operand that fills the piece, and where the piece
  /// starts.
  Value piece;
  Expr start;
  /// The variables that the group's reductions all fold over; empty if it has none. They are among
  /// the root's when the reductions are broadcast back, as in a softmax.
  std::vector<Expr> inner;
  int size = 0;  ///< The nodes in it.

  [[nodiscard]] Index piece_index() const { return piece.rank() == 0 ? Index() : index; }
};

/// Whether the value is made of pieces, each of which its producer can write in place.
inline bool is_joined(Value value) { return value.op() == Op::cat || value.op() == Op::pad; }

/// Whether the node finds an end of the range of a whole tensor or image, as quantising does.
/// Threads share out a kernel's rows, so a kernel that also went on to use that range would have
/// too few.
inline bool finds_range(const Node& node) {
  return (node.op == Op::reduce_min || node.op == Op::reduce_max) &&
         node.attributes.axes.size() > 1;
}

/// Walks the graph from its outputs, pulling each value into the groups of its readers unless a
/// trip through memory is cheaper, and adds the values that remain to `storage`. Each group has one
/// root, so no cycle can form, and the walk takes linear time.
///
/// Library ops must have had their operands stored.
std::deque<Group> partition(const Graph& graph, Storage& storage);

}  // namespace supple
