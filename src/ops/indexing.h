// Picking and placing elements: what `gather`, `scatter` and the views add up to.
#pragma once

#include "ops/build.h"

namespace supple::ops {

/// The slices of `x` along `axis` that `index` names.
Value take(Value x, int64_t axis, Value index);
/// One index for each axis, to pick as `torch.gather` does: `index` along `axis`, and along the
/// others the element's own position.
Values indices_along(Value index, int64_t axis);
Value take_along(Value x, int64_t axis, Value index);

/// Each element's row-major position in `shape`.
Value numbered(Graph& graph, const Shape& shape);

/// The transpose of picking: adds each element of `values` to the place in `space` that `places`
/// gives its row-major position for. `places` spans the last axes of `values`, and the others are
/// kept. Elements whose place is just past the end are dropped.
Value spread(Value values, Value places, const Shape& space);

/// `base` with the elements that `view` shows replaced by `values`. `view` must come from `base`
/// through views alone.
Value write_through(Value base, Value view, Value values);
/// The same views that lead from `base` to `view`, applied to `other`.
Value replay_views(Value base, Value view, Value other);

/// Any scatter as one along the middle of three axes, with one vector of positions, and updates
/// that need no broadcasting.
Value flat_scatter(const Node& node);

/// A size that depends on data, from one i64 that is not negative.
Expr read_size(Value count);
/// The row-major positions of the true elements, in order.
Value true_positions(Value mask);
/// For each axis, the index of each true element.
Values true_indices(Value mask);

}  // namespace supple::ops
