// Reading the values that a graph holds outright.
#pragma once

#include <optional>

#include "base/number.h"
#include "ir/graph.h"

namespace supple {

/// The tensor of a constant or a literal; null for any other value, or an absent one.
inline const Tensor* constant_of(Value value) {
  if (!value) return nullptr;
  const std::optional<Tensor>& tensor = value.attributes().value;
  return tensor ? &*tensor : nullptr;
}

/// Whether the value is 16-bit floats as f32.
inline bool is_widening(Value value) {
  return value && value.op() == Op::cast && value.dtype() == DType::f32 &&
         is_half(value.operand(0).dtype());
}

/// The tensor of a constant, or of the 16-bit one that the value widens; null for any other.
inline const Tensor* stored_weight(Value value) {
  return constant_of(is_widening(value) ? value.operand(0) : value);
}

/// The one element of a constant or a literal that has just one.
inline std::optional<Number> single_number(Value value) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->element_count() != 1) return std::nullopt;
  return element_at(*tensor, 0);
}

/// The value whose elements a run of views shows.
inline Value behind_views(Value value) {
  while (has_trait(value.op(), trait::view)) value = value.operand(0);
  return value;
}

/// Whether the value is there before any kernel runs: an input, a constant or a literal.
inline bool is_given(Value value) {
  return value.op() == Op::input || constant_of(value) != nullptr;
}

}  // namespace supple
