// Inference for convolutions.
#include "ir/promotion.h"
#include "ir/rules.h"

namespace supple::rules {
namespace {

using sym::Relation;

constexpr std::string_view mismatch = "cannot convolve {} with {} in {} groups";

void require_fit(const Node& node, Expr lhs, Expr rhs) {
  require(node, lhs, Relation::equal, rhs, mismatch, node.operands[0].type(),
          node.operands[1].type(), node.attributes.groups);
}

/// Checks what the ops have in common, and gives the result's spatial sizes.
Shape output_space(const Node& node, std::span<const Expr> space, std::span<const Expr> window,
                   Expr filters) {
  const Value x = node.operands[0];
  const Attributes& at = node.attributes;
  const size_t rank = space.size();
  if (at.strides.size() != rank || at.dilations.size() != rank || at.pads.size() != 2 * rank)
    fail("{} needs {} strides and dilations, and twice as many pads", x.type(), rank);
  require_fit(node, sym::mod(filters, at.groups), 0);
  if (const Value bias =
          node.op == Op::conv || node.op == Op::convolve ? node.operands[2] : Value()) {
    constexpr std::string_view misfit = "the bias {} does not suit the weight {}";
    const Type& weight = node.operands[1].type();
    if (bias.rank() != 1 || bias.dtype() != x.dtype()) fail(misfit, bias.type(), weight);
    require(node, bias.shape()[0], Relation::equal, filters, misfit, bias.type(), weight);
  }
  Shape shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Expr padded = space[axis] + at.pads[axis] + at.pads[rank + axis];
    shape.push_back(
        count_windows(*node.graph, padded, window[axis], at.strides[axis], at.dilations[axis]));
  }
  return shape;
}

void check_transformed(const Node& node) {
  const Value points = node.operands[3];
  const Attributes& at = node.attributes;
  const std::optional<Dims> dims = static_dims(points.shape());
  const Expr filters = node.operands[1].shape()[1];
  const bool fits = points.dtype() == DType::f32 && dims && dims->size() == 4 &&
                    ((*dims)[1] == 16 || (*dims)[1] == 36) && (*dims)[2] > 0 && (*dims)[3] > 0 &&
                    (*dims)[2] == node.operands[0].shape().back() &&
                    (*dims)[0] == sym::ceil_div(filters, (*dims)[3]);
  if (!fits || !suits_winograd(at)) {
    fail("{} cannot be its transformed filters", points.type());
  }
}

}  // namespace

Types conv(Node& node) {
  const Value x = node.operands[0];
  const Value weight = node.operands[1];
  const int64_t groups = node.attributes.groups;
  if (x.rank() < 3 || weight.rank() != x.rank() || weight.dtype() != x.dtype() || groups < 1)
    fail(mismatch, x.type(), weight.type(), groups);
  require_fit(node, x.shape()[1], weight.shape()[1] * groups);
  const Shape space = output_space(node, std::span(x.shape()).subspan(2),
                                   std::span(weight.shape()).subspan(2), weight.shape()[0]);
  return {{x.dtype(), joined({Shape{x.shape()[0], weight.shape()[0]}, space})}};
}

Types convolve(Node& node) {
  const Value x = node.operands[0];
  const Value filters = node.operands[1];
  const Attributes& at = node.attributes;
  if (computed_in(x.dtype()) != DType::f32 || filters.dtype() != x.dtype() || filters.rank() != 2 ||
      at.groups < 1 || x.rank() < 3 || x.rank() > 5 || std::ssize(at.shape) != x.rank() - 2) {
    fail(mismatch, x.type(), filters.type(), at.groups);
  }
  if (!(at.low <= at.high)) fail("cannot clamp to [{}, {}]", at.low, at.high);
  const Expr channels = x.shape().back();
  require_fit(node, sym::mod(channels, at.groups), 0);
  require_fit(node, filters.shape()[0] * at.groups, element_count(at.shape) * channels);
  if (node.operands[3]) check_transformed(node);
  const Shape space = output_space(node, std::span(x.shape()).subspan(1, at.shape.size()), at.shape,
                                   filters.shape()[1]);
  return {{x.dtype(), joined({Shape{x.shape()[0]}, space, Shape{filters.shape()[1]}})}};
}

Types filter_gradients(Node& node) {
  const Value x = node.operands[0];
  const Value gradient = node.operands[1];
  const Attributes& at = node.attributes;
  const size_t rank = at.shape.size();
  if (x.dtype() != DType::f32 || gradient.dtype() != DType::f32 || at.groups < 1 || rank < 1 ||
      rank > 3 || x.shape().size() != rank + 2 || gradient.rank() != x.rank() ||
      !static_dims(at.shape) || at.size.range().low < 1)
    fail(mismatch, x.type(), gradient.type(), at.groups);
  const Expr filters = gradient.shape().back();
  require_fit(node, x.shape()[0], gradient.shape()[0]);
  require_fit(node, sym::mod(x.shape().back(), at.groups), 0);
  // The gradient may leave out the last windows.
  const Shape space = output_space(node, std::span(x.shape()).subspan(1, rank), at.shape, filters);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(node, gradient.shape()[1 + axis], Relation::at_most, space[axis], mismatch, x.type(),
            gradient.type(), at.groups);
  }
  const Expr channels = sym::floor_div(x.shape().back(), at.groups);
  return {{DType::f32, joined({Shape{at.size, filters, channels}, at.shape})}};
}

Types convolve_bytes(Node& node) {
  const Value x = node.operands[0];
  const Value filters = node.operands[1];
  const Value padding = node.operands[2];
  const Attributes& at = node.attributes;
  if (x.dtype() != DType::u8 || filters.dtype() != DType::i8 || filters.rank() != 2 ||
      x.rank() < 3 || x.rank() > 5 || std::ssize(at.shape) != x.rank() - 2)
    fail(mismatch, x.type(), filters.type(), at.groups);
  if (padding.dtype() != DType::u8) fail("cannot pad {} with {}", x.type(), padding.type());
  require_expands(node, padding, {x.shape()[0]});
  require_fit(node, filters.shape()[0], element_count(at.shape) * x.shape().back());
  const Shape space = output_space(node, std::span(x.shape()).subspan(1, at.shape.size()), at.shape,
                                   filters.shape()[1]);
  return {{DType::i32, joined({Shape{x.shape()[0]}, space, Shape{filters.shape()[1]}})}};
}

}  // namespace supple::rules
