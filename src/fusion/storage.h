// Which values live in memory, and with what strides.
#pragma once

#include <optional>
#include <unordered_map>

#include "fusion/boundary.h"
#include "fusion/variables.h"
#include "ir/index_map.h"

namespace supple {

/// A value seen as an offset and strides, in elements, into a value that is stored.
struct StridedView {
  Value base;
  Expr offset;
  Shape strides;
};

class Storage {
 public:
  /// Stores the graph's inputs, constants and outputs, and the results of its library ops.
  /// The graph must have its outputs isolated.
  explicit Storage(const Graph& graph);

  [[nodiscard]] bool is_stored(Value value) const { return strides_.contains(value); }
  /// Stores `value` in row-major order, unless it is stored already.
  void store(Value value, Boundary reason);
  /// Why a stored value is: the first reason that was found, unless `set_reason` has a better one.
  [[nodiscard]] Boundary reason(Value value) const { return reasons_.at(value); }
  void set_reason(Value value, Boundary reason) { reasons_.at(value) = reason; }
  /// The position in memory of an element of a stored value.
  [[nodiscard]] Expr offset(Value value, const Index& index) const;
  /// Which output's memory holds the value, if any does.
  [[nodiscard]] std::optional<size_t> output_holding(Value value) const;

  /// `value`, broadcast to `shape`, as a library kernel can read it. Stores what that takes: the
  /// value under the views if they can be written as strides, and else `value` itself.
  StridedView view(Value value, const Shape& shape);
  /// The same, but unless the strides suit, it stores `value` itself with its axes in `order`. A
  /// value that is stored already keeps the strides that it has.
  StridedView view(Value value, const Shape& shape, FunctionRef<bool(const Shape&)> suit,
                   const Axes& order);

 private:
  void store_outputs(const Graph& graph);
  void store_in_order(Value value, const Axes& order, Boundary reason);

  std::unordered_map<Value, Shape> strides_;
  std::unordered_map<Value, Boundary> reasons_;
  std::unordered_map<Value, size_t> outputs_;
};

/// Whether the axes of `shape` can be walked as one, by the last stride that matters.
std::optional<Expr> merged_stride(std::span<const Expr> shape, std::span<const Expr> strides);

}  // namespace supple
