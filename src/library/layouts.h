// How a library kernel reads an operand: as strides into a value that is in memory.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "kernels/gemm/formats.h"

namespace supple::library {

/// The offset and strides count the base's elements. An absent operand has no base.
struct StridedView {
  Value base;
  Expr offset;
  Shape shape;
  Shape strides;
  const WeightFormat* format = nullptr;  ///< If it is not null, the base is panels.
};

/// Whether a kernel that wants f32 also takes the 16-bit floats that were widened for it.
enum class Reads : std::uint8_t { own_dtype, halves_too };

/// Fusion's record of what is in memory. Asking for a view adds to it.
class Layouts {
 public:
  virtual ~Layouts() = default;

  [[nodiscard]] virtual bool is_stored(Value value) const = 0;
  /// Stores `value` in row-major order, unless it is stored already.
  virtual void store_operand(Value value) = 0;
  /// `value`, broadcast to `shape`. It stores the value under the views if they can be written as
  /// strides that suit, and else `value` itself, with its axes in `order`. A value that is stored
  /// already keeps the strides that it has.
  virtual StridedView view_that_suits(Value value, const Shape& shape, Reads reads,
                                      FunctionRef<bool(const Shape&)> suit, const Axes& order) = 0;

  /// With any strides.
  StridedView view(Value value, const Shape& shape, Reads reads = Reads::own_dtype);
  /// With its last axis contiguous.
  StridedView rows(Value value, Reads reads = Reads::own_dtype);
  /// Dense once its axes are put in `order`.
  StridedView dense_in_order(Value value, const Axes& order);
  /// In row-major order, under another shape with as many elements.
  StridedView dense(Value value, const Shape& shape);
};

/// The value that a view reads next, or absent if `value` is no view.
Value viewed_by(Value value, Reads reads);

/// `operand`'s last two axes, after the leading axes of the node's result.
Shape with_batch(const Node& node, Value operand);

/// The panels that a weight is read from, if it has them in this width. The view has `shape`.
std::optional<StridedView> packed_view(Value weight, const Shape& shape, int64_t panel_width);

/// Whether the axes of `shape` can be walked as one, by the last stride that matters.
std::optional<Expr> merged_stride(std::span<const Expr> shape, std::span<const Expr> strides);

/// A value that lies in row-major order, under `shape`.
StridedView row_major(Value value, const Shape& shape);

}  // namespace supple::library
