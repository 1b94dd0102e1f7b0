// Which values live in memory, and with what strides.
#pragma once

#include <optional>
#include <unordered_map>

#include "fusion/boundary.h"
#include "fusion/variables.h"
#include "ir/index_map.h"
#include "library/descriptor.h"

namespace supple {

/// Whether the value is a `cat` that, as an output, can extend an input that is its first piece.
bool may_grow(Value value);

class Storage final : public library::Layouts {
 public:
  /// Stores the graph's inputs, constants and outputs, and the results of its library ops.
  /// The graph must have its outputs isolated.
  Storage(const Graph& graph, bool allows_growth);

  [[nodiscard]] bool is_stored(Value value) const override { return strides_.contains(value); }
  /// Stores `value` in row-major order, unless it is stored already.
  void store(Value value, Boundary reason);
  /// Why a stored value is: the first reason that was found, unless `set_reason` has a better one.
  [[nodiscard]] Boundary reason(Value value) const { return reasons_.at(value); }
  void set_reason(Value value, Boundary reason) { reasons_.at(value) = reason; }
  /// The position in memory of an element of a stored value.
  [[nodiscard]] Expr offset(Value value, const Index& index) const;
  /// Which output's memory holds the value, if any does.
  [[nodiscard]] std::optional<size_t> output_holding(Value value) const;

  /// If the value is an output that grows from an input, the symbol for its room along that axis.
  /// Its first piece is then written before the kernels run: see `Growth`.
  [[nodiscard]] std::optional<Expr> capacity(Value value) const;

  void store_operand(Value value) override { store(value, Boundary::library_operand); }
  library::StridedView view_that_suits(Value value, const Shape& shape, library::Reads reads,
                                       FunctionRef<bool(const Shape&)> suit,
                                       const Axes& order) override;

 private:
  void find_growths(const Graph& graph, std::span<const int> uses);
  void store_outputs(const Graph& graph);
  void store_in_order(Value value, const Axes& order, Boundary reason);

  std::unordered_map<Value, Shape> strides_;
  std::unordered_map<Value, Boundary> reasons_;
  std::unordered_map<Value, size_t> outputs_;
  std::unordered_map<Value, Expr> capacities_;
};

}  // namespace supple
