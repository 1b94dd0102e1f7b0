// Inference for the ops that make elements or move them: constants, views, joins and gathers.
#include <algorithm>

#include "ir/promotion.h"
#include "ir/rules.h"

namespace supple::rules {
namespace {

using sym::Relation;

void require_size(const Node& node, Expr size) {
  require(node, 0, Relation::at_most, size, "the size {} is negative", size);
}

Type with_size(Value x, int64_t axis, Expr size) {
  Shape shape = x.shape();
  shape[axis] = size;
  return x.type().with_shape(std::move(shape));
}

/// The type of what the operands from `first_index` on pick from the first operand.
Type picked_type(Node& node, size_t first_index) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  std::vector<Shape> shapes;
  for (const Value index : std::span(node.operands).subspan(first_index)) {
    if (!is_integer(index.dtype())) fail("indices must be integers, not {}", index.type());
    shapes.push_back(index.shape());
  }
  const int64_t end = axis + std::ssize(shapes);
  if (end > x.rank()) fail("{} has no {} axes from axis {}", x.type(), shapes.size(), axis);
  Shape shape = broadcast_shapes(*node.graph, shapes);
  shape.insert(shape.begin(), x.shape().begin(), x.shape().begin() + axis);
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return x.type().with_shape(std::move(shape));
}

}  // namespace

Types input(Node& /*node*/) { fail("inputs belong in a graph's signature"); }

Types constant(Node& node) {
  if (!node.attributes.value) fail("the value is missing");
  const Tensor& value = *node.attributes.value;
  if (node.op == Op::constant) return {{value.dtype(), shape_of(value.shape())}};
  const DType dtype = value.dtype();
  if (value.rank() > 0 || !suits_scalar(dtype)) {
    fail("must be one bool, i64 or f64, not {}", value);
  }
  return {scalar_type(dtype)};
}

Types size(Node& /*node*/) { return {scalar_type(DType::i64)}; }

Types sizes(Node& node) { return {{DType::i64, {std::ssize(node.attributes.shape)}}}; }

Types iota(Node& node) {
  require_size(node, node.attributes.size);
  return {{DType::i64, {node.attributes.size}}};
}

Types reshape(Node& node) {
  const Value x = node.operands[0];
  const Type result = x.type().with_shape(node.attributes.shape);
  for (const Expr size : result.shape) require_size(node, size);
  require(node, element_count(x.shape()), Relation::equal, element_count(result.shape),
          "cannot view {} as {}", x.type(), result);
  return {result};
}

Types permute(Node& node) {
  const Value x = node.operands[0];
  Shape shape;
  for (int64_t& axis : node.attributes.axes) {
    axis = normalize_axis(axis, x.rank());
    shape.push_back(x.shape()[axis]);
  }
  if (!std::ranges::is_permutation(node.attributes.axes, first_axes(x.rank()))) {
    fail("[{}] is not an order of the axes of {}", join(node.attributes.axes), x.type());
  }
  return {x.type().with_shape(std::move(shape))};
}

Types slice(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  const Attributes& at = node.attributes;
  if (at.step == 0) fail("the step cannot be 0");
  require_size(node, at.size);
  const Expr last = at.start + (at.size - 1) * at.step;
  const auto require_inside = [&](Expr lhs, Expr rhs) {
    require(node, lhs, Relation::at_most, rhs, "{} elements from {} run off axis {} of {}", at.size,
            at.start, axis, x.type());
  };
  require_inside(0, at.step > 0 ? at.start : last);
  if (at.step > 0 && at.size.range().low < 1) {
    // An empty slice may start past the end, so that starts need no clamping and stay simple.
    require_inside(last - at.start + 1, sym::max(x.shape()[axis] - at.start, 0));
  } else {
    require_inside((at.step > 0 ? last : at.start) + 1, x.shape()[axis]);
  }
  return {with_size(x, axis, at.size)};
}

Types broadcast(Node& node) {
  for (const Expr size : node.attributes.shape) require_size(node, size);
  require_expands(node, node.operands[0], node.attributes.shape);
  return {node.operands[0].type().with_shape(node.attributes.shape)};
}

Types pad(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  const Attributes& at = node.attributes;
  if (node.operands[1].rank() != 0)
    fail("the fill must be one number, not {}", node.operands[1].type());
  require_size(node, at.start);
  require(node, at.start + x.shape()[axis], Relation::at_most, at.size,
          "axis {} of {} does not fit in {} from {}", axis, x.type(), at.size, at.start);
  return {with_size(x, axis, at.size)};
}

Types cat(Node& node) {
  const Value first = node.operands[0];
  const int64_t axis = settle_axis(node);
  Type result = with_size(first, axis, 0);
  Shape lengths;
  for (const Value piece : node.operands) {
    constexpr std::string_view mismatch = "cannot join {} and {} along axis {}";
    if (piece.rank() != first.rank()) fail(mismatch, first.type(), piece.type(), axis);
    for (int64_t other = 0; other < first.rank(); ++other) {
      if (other == axis) continue;
      require(node, first.shape()[other], Relation::equal, piece.shape()[other], mismatch,
              first.type(), piece.type(), axis);
    }
    result.dtype = promote(result.dtype, piece.dtype());
    lengths.push_back(piece.shape()[axis]);
  }
  result.shape[axis] = sym::total(lengths);
  return {result};
}

Types gather(Node& node) { return {picked_type(node, 1)}; }

Types scatter(Node& node) {
  const Value x = node.operands[0];
  const Value updates = node.operands[1];
  if (updates.dtype() != x.dtype()) fail("cannot write {} into {}", updates.type(), x.type());
  require_expands(node, updates, picked_type(node, 2).shape);
  return {x.type().with_shape(x.shape())};
}

Types restride(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  const Attributes& at = node.attributes;
  if (at.shape.size() != at.strides.size())
    fail("the shape [{}] cannot have strides [{}]", join(at.shape), join(at.strides));
  require_size(node, at.start);
  Expr end = at.start + 1;
  Expr fewest = 1;
  for (size_t i = 0; i < at.shape.size(); ++i) {
    require_size(node, at.shape[i]);
    require(node, 0, Relation::at_most, at.strides[i], "the stride {} is negative", at.strides[i]);
    end = end + (at.shape[i] - 1) * at.strides[i];
    fewest = sym::min(fewest, at.shape[i]);
  }
  require(node, sym::select(fewest, end, 0), Relation::at_most, x.shape()[axis],
          "[{}] by [{}] from {} runs off axis {} of {}", join(at.shape), join(at.strides), at.start,
          axis, x.type());
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), at.shape.begin(), at.shape.end());
  return {x.type().with_shape(std::move(shape))};
}

Types panels(Node& node) {
  const Value x = node.operands[0];
  if (x.rank() != 3 && x.rank() != 4) fail("needs [panel, k, width], not {}", x.type());
  require_size(node, node.attributes.size);
  require(node, node.attributes.size, Relation::at_most, x.shape()[0] * x.shape()[2],
          "{} has too few columns", x.type());
  return {x.type().with_shape(
      {x.shape()[1] * (x.rank() == 4 ? x.shape()[3] : 1), node.attributes.size})};
}

}  // namespace supple::rules
