#include "passes/padding/token_axes.h"

#include <algorithm>

#include "ops/build.h"

namespace supple::padding {
namespace {

using TokenOperands = std::vector<TokenOperand>;

/// How many elements lie between neighbouring values of the digit, in row-major order.
Expr stride_of(const Digit& digit, std::span<const Expr> shape) {
  return digit.inner * element_count(shape.subspan(digit.axis + 1));
}

bool has_digit_on(const TokenAxes& axes, int64_t axis) {
  return std::ranges::count(axes, axis, &Digit::axis) > 0;
}

std::optional<Digit> before_reshape(const Digit& digit, const Shape& to, const Shape& from) {
  const Expr stride = stride_of(digit, to);
  for (int64_t axis = std::ssize(from); axis-- > 0;) {
    const std::optional<Expr> inner =
        sym::exact_quotient(stride, element_count(std::span(from).subspan(axis + 1)));
    if (inner && sym::exact_quotient(from[axis], *inner * digit.extent))
      return Digit{axis, digit.extent, *inner};
  }
  return std::nullopt;
}

/// For an op that moves or drops axes of its one operand.
std::optional<TokenOperands> through_axes(const Node& node, TokenAxes axes) {
  const Shape& from = node.operands[0].shape();
  const Attributes& at = node.attributes;
  for (Digit& digit : axes) {
    if (node.op == Op::reshape) {
      const std::optional<Digit> found = before_reshape(digit, node.types[0].shape, from);
      if (!found) return std::nullopt;
      digit = *found;
    } else if (node.op == Op::permute) {
      digit.axis = at.axes[digit.axis];
    } else {
      for (const int64_t folded : at.axes) {
        if (!at.keep_dims && folded <= digit.axis) ++digit.axis;
        if (at.keep_dims && folded == digit.axis) return std::nullopt;
      }
    }
  }
  return TokenOperands{{std::move(axes), from}};
}

/// Whether the operand of a product has a row for each row of the result.
bool is_left_operand(const Node& product, size_t position) {
  if (product.op == Op::attention) return position == 0 || position > 2;
  return position == 0 || (product.op == Op::matmul_blocks && position > 3);
}

std::optional<TokenOperands> through_product(const Node& node, const TokenAxes& axes) {
  const Shape& shape = node.types[0].shape;
  const int64_t rows = std::ssize(shape) - 2;
  if (has_digit_on(axes, rows + 1)) return std::nullopt;
  TokenAxes leading = axes;
  std::erase_if(leading, [&](const Digit& digit) { return digit.axis == rows; });
  TokenOperands operands;
  for (const Value operand : node.operands) {
    const bool is_left = is_left_operand(node, operands.size());
    operands.push_back(align_tokens(operand, shape, is_left ? axes : leading));
    // The rows of one sequence would need another matrix than those of the next.
    if (!is_left && !operands.back().axes.empty() && leading != axes) return std::nullopt;
  }
  return operands;
}

/// Whether the op works element by element along every axis that has a digit.
bool spares_tokens(const Node& node, const TokenAxes& axes) {
  const Attributes& at = node.attributes;
  // An integer division can fail, and must do so as before.
  if (has_trait(node.op, trait::elementwise)) return !has_trait(node.op, trait::divides);
  switch (node.op) {
    case Op::broadcast:
    case Op::relu:
    case Op::sigmoid:
    case Op::gelu:
    case Op::reinterpret: return true;
    case Op::quantize:
    case Op::dequantize: return at.step == 1 || !has_digit_on(axes, at.axis);
    case Op::slice:
    case Op::pad:
    case Op::cat:
    case Op::softmax:
    case Op::log_softmax: return !has_digit_on(axes, at.axis);
    case Op::layer_norm: return std::ranges::max(axes, {}, &Digit::axis).axis < at.axis;
    default: return false;
  }
}

}  // namespace

std::optional<TokenAxes> guess_token_axes(const Shape& shape, const TokenSpace& space) {
  const auto find = [&](Expr size, int64_t but) {
    int64_t axis = 0;
    while (axis < std::ssize(shape) && (shape[axis] != size || axis == but)) ++axis;
    return axis < std::ssize(shape) ? axis : -1;
  };
  const bool is_single = space.sequences == 1;
  const int64_t sequence = is_single ? -1 : find(space.sequences, -1);
  const int64_t position = find(space.length, sequence);
  if (position >= 0 && is_single) return TokenAxes{{position, space.length}};
  if (position >= 0 && sequence >= 0)
    return TokenAxes{{sequence, space.sequences}, {position, space.length}};
  const int64_t both = find(space.sequences * space.length, -1);
  if (both < 0) return std::nullopt;
  return TokenAxes{{both, space.sequences, space.length}, {both, space.length}};
}

TokenOperand align_tokens(Value operand, const Shape& shape, const TokenAxes& axes) {
  if (!operand) return {};
  Shape aligned = joined({Shape(shape.size() - operand.rank(), 1), operand.shape()});
  const auto varies = [&](const Digit& digit) { return aligned[digit.axis] != 1; };
  if (std::ranges::none_of(axes, varies)) return {};
  for (const Digit& digit : axes) aligned[digit.axis] = shape[digit.axis];
  return {axes, std::move(aligned)};
}

std::optional<TokenOperands> token_operands(const Node& node, const TokenAxes& axes) {
  const Shape& shape = node.types[0].shape;
  if (std::ranges::count(shape, 0) > 0) return std::nullopt;
  if (node.op == Op::reshape || node.op == Op::permute || node.op == Op::mean ||
      has_trait(node.op, trait::reduction))
    return through_axes(node, axes);
  if (is_product(node)) return through_product(node, axes);
  if (!spares_tokens(node, axes)) return std::nullopt;
  TokenOperands operands;
  for (const Value operand : node.operands) operands.push_back(align_tokens(operand, shape, axes));
  return operands;
}

bool is_product(const Node& node) {
  return node.op == Op::matmul || node.op == Op::matmul_bytes || node.op == Op::matmul_blocks ||
         node.op == Op::attention;
}

Shape with_extents(Shape shape, const TokenAxes& axes, const Shape& extents) {
  for (const Digit& digit : axes)
    shape[digit.axis] = sym::exact_quotient(shape[digit.axis], digit.extent).value();
  auto extent = extents.end() - std::ssize(axes);
  for (const Digit& digit : axes) shape[digit.axis] = shape[digit.axis] * *extent++;
  return shape;
}

const Node& copy_with_extents(const Node& node, Values operands, const TokenAxes& axes,
                              const Shape& extents) {
  Attributes at = node.attributes;
  if (node.op == Op::reshape || node.op == Op::broadcast)
    at.shape = with_extents(node.types[0].shape, axes, extents);
  Graph& graph = operands[0].graph();
  return graph.add(node.op, std::move(operands), std::move(at));
}

TokenGrid::TokenGrid(Shape shape, TokenAxes axes)
    : shape_(std::move(shape)), axes_(std::move(axes)) {
  const auto count_between = [&](Expr outer_stride, const Digit& digit) {
    return sym::exact_quotient(outer_stride, stride_of(digit, shape_) * digit.extent);
  };
  const Digit* outer = &axes_.front();
  const Digit* inner = &axes_.back();
  if (outer != inner) {
    is_position_first_ = !count_between(stride_of(*outer, shape_), *inner);
    if (is_position_first_) std::swap(outer, inner);
    between_ = count_between(stride_of(*outer, shape_), *inner).value();
  }
  before_ = count_between(element_count(shape_), *outer).value();
  after_ = stride_of(*inner, shape_);
}

Value TokenGrid::from(Value value) const {
  return from(value, {axes_.size() == 1 ? 1 : axes_.front().extent, axes_.back().extent});
}

Value TokenGrid::from(Value value, const TokenSpace& space) const {
  const auto [outer, inner] = is_position_first_ ? std::pair(space.length, space.sequences)
                                                 : std::pair(space.sequences, space.length);
  return ops::permute(ops::reshape(value, {before_, outer, between_, inner, after_}),
                      is_position_first_ ? Axes{0, 2, 3, 1, 4} : Axes{0, 2, 1, 3, 4});
}

Value TokenGrid::back(Value grid) const {
  const Shape extents = {grid.shape()[2], grid.shape()[3]};
  return ops::reshape(
      ops::permute(grid, is_position_first_ ? Axes{0, 3, 1, 2, 4} : Axes{0, 2, 1, 3, 4}),
      with_extents(shape_, axes_, extents));
}

}  // namespace supple::padding
