// Building graphs as one writes maths. Each function adds nodes to its operands' graph.
#pragma once

#include <concepts>

#include "ir/constant.h"

namespace supple::ops {

/// Adds a node that has operands, and returns its first result.
Value apply(Op op, Values operands, Attributes attributes = {});

Value constant(Graph& graph, Tensor value, Device device = {});
/// A scalar, which takes the dtype of the tensors that it meets.
Value literal(Graph& graph, Number number);
/// A size as a scalar.
Value size(Graph& graph, Expr size);
/// The vector 0, 1, ... below `size`.
Value iota(Graph& graph, Expr size);
/// A tensor of the dtype and device of `like`, with `number` in each element.
Value full(Value like, Shape shape, Number number);
/// The size of an axis, counted from the end if negative.
Expr size_along(Value x, int64_t axis);
/// The positions along `axis` of `like`, shaped to broadcast against it.
Value positions(Value like, int64_t axis);

// These five return `x` itself when it is a tensor and there is nothing to do.
Value cast(Value x, DType dtype);
Value reshape(Value x, Shape shape);
Value permute(Value x, Axes axes);
Value broadcast(Value x, Shape shape);
Value slice(Value x, int64_t axis, Expr start, Expr size, int64_t step = 1);

/// Python's `x[begin:end:step]` along an axis: bounds count from the end if negative, and clamp.
Value slice_between(Value x, int64_t axis, Expr begin, Expr end, int64_t step = 1);
/// A position along an axis of this size, which counts from the end if it is negative.
inline Expr from_front(Expr position, Expr size) {
  return sym::select(-position, position + size, position);
}
/// The slice at `position`, without its axis.
Value select(Value x, int64_t axis, Expr position);
/// `sizes` with any -1 replaced by what makes `count` elements, for a reshape of `x`.
Shape completed(Value x, Shape sizes, Expr count);
/// Undoes `permute` with the same axes.
Value unpermute(Value x, const Axes& axes);
/// All the elements as a vector.
Value flatten(Value x);
/// `x` backwards along an axis.
Value flip(Value x, int64_t axis);
/// Adds elements at each end of an axis. Negative amounts cut elements off.
Value pad(Value x, int64_t axis, Expr before, Expr after, Value fill);
Value cat(Values pieces, int64_t axis);
/// `count` copies of `x`, end to end along an axis.
Value tile(Value x, int64_t axis, Expr count);
/// Joins the pieces along a new axis.
Value stack(Values pieces, int64_t axis);
/// Swaps the last two axes.
Value transpose(Value x);
/// Inserts an axis of size 1 so that it becomes `axis` of the result.
Value unsqueeze(Value x, int64_t axis);

/// NumPy's matmul, vectors included.
Value matmul(Value lhs, Value rhs);
Value where(Value condition, Value x, Value y);
/// A reduction that keeps its axes, with size 1.
Value reduce(Op op, Value x, Axes axes);

}  // namespace supple::ops

namespace supple {

template <class T>
concept ValueOrNumber = std::same_as<T, Value> || std::is_arithmetic_v<T>;

namespace ops {

/// A value as it is, or a C++ number as a scalar in the graph of `beside`.
template <ValueOrNumber T>
Value lift(Value beside, T given) {
  if constexpr (std::same_as<T, Value>) {
    return given;
  } else {
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    return literal(beside.graph(), static_cast<Wide>(given));
  }
}

/// Applies a binary op to two values, or to a value and a C++ number on either side.
template <ValueOrNumber A, ValueOrNumber B>
Value binary(Op op, A a, B b) {
  if constexpr (std::same_as<A, Value>) {
    return apply(op, {a, lift(a, b)});
  } else {
    return apply(op, {lift(b, a), b});
  }
}

}  // namespace ops

Value operator+(ValueOrNumber auto a, ValueOrNumber auto b) { return ops::binary(Op::add, a, b); }
Value operator-(ValueOrNumber auto a, ValueOrNumber auto b) { return ops::binary(Op::sub, a, b); }
Value operator*(ValueOrNumber auto a, ValueOrNumber auto b) { return ops::binary(Op::mul, a, b); }
Value operator/(ValueOrNumber auto a, ValueOrNumber auto b) { return ops::binary(Op::div, a, b); }

}  // namespace supple
