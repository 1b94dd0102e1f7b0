// Which element of an operand each element of a result reads. This is how views cost nothing.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace supple {

/// One position for each axis.
using Index = std::vector<Expr>;

/// Runs of axes, before and after a reshape, that hold the same elements.
struct AxisGroup {
  size_t from_begin = 0;
  size_t from_end = 0;
  size_t to_begin = 0;
  size_t to_end = 0;
  bool operator==(const AxisGroup&) const = default;
};

/// Cuts a reshape into the smallest groups that can be proved. Together they cover every axis.
std::vector<AxisGroup> group_axes(const Shape& from, const Shape& to);

/// The row-major position of `index` in `shape`.
Expr flatten(std::span<const Expr> index, std::span<const Expr> shape);
/// The index at a row-major position of `shape`.
Index unflatten(Expr position, std::span<const Expr> shape);

/// The index into an operand of shape `from`, for `index` into the shape `to` that it broadcasts
/// to.
Index broadcast_index(const Index& index, const Shape& to, const Shape& from);

/// The index into operand `position` of a view or an elementwise node, for `index` into its result.
Index operand_index(const Node& node, size_t position, const Index& index);

}  // namespace supple
