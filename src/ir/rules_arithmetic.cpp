// Inference for the ops that compute: elementwise ops, reductions, products and composites.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/integers.h"
#include "ir/promotion.h"
#include "ir/rules.h"

namespace supple::rules {
namespace {

using sym::Relation;

Type broadcast_result(const Node& node, DType dtype) {
  std::vector<Shape> shapes;
  bool all_scalars = true;
  for (const Value operand : node.operands) {
    shapes.push_back(operand.shape());
    all_scalars = all_scalars && operand.type().is_scalar();
  }
  return all_scalars ? scalar_type(dtype) : Type{dtype, broadcast_shapes(*node.graph, shapes)};
}

bool accepts(TypeRule rule, DType dtype) {
  switch (rule) {
    case TypeRule::numeric: return dtype != DType::boolean;
    case TypeRule::integer: return is_integer(dtype);
    case TypeRule::only_i64: return dtype == DType::i64;
    case TypeRule::bitwise: return !is_float(dtype);
    default: return true;
  }
}

void expect_float(Value value) {
  if (!is_float(value.dtype())) fail("needs floating-point numbers, not {}", value.type());
}

Shape reduced_shape(const Shape& shape, const Axes& axes, bool keep_dims) {
  Shape result;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (!reduced || keep_dims) result.push_back(reduced ? 1 : shape[axis]);
  }
  return result;
}

/// Sorts the node's `axes`, and returns its result's shape.
Shape settle_reduction(Node& node) {
  const Value x = node.operands[0];
  Axes& axes = node.attributes.axes;
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("the axes [{}] repeat", join(axes));
  return reduced_shape(x.shape(), axes, node.attributes.keep_dims);
}

DType summed_dtype(DType dtype) { return is_float(dtype) ? dtype : DType::i64; }

/// Checks that `operands` are stacks of matrices of one dtype, and broadcasts their leading axes.
Shape batch_shape(const Node& node, std::span<const Value> operands) {
  std::vector<Shape> batches;
  for (const Value operand : operands) {
    if (operand.rank() < 2) fail("needs matrices, not {}", operand.type());
    if (operand.dtype() != operands[0].dtype() || operand.dtype() == DType::boolean) {
      fail("cannot multiply {} with {}", operands[0].type(), operand.type());
    }
    batches.emplace_back(operand.shape().begin(), operand.shape().end() - 2);
  }
  return broadcast_shapes(*node.graph, batches);
}

Expr rows_of(Value matrix) { return matrix.shape().end()[-2]; }
Expr columns_of(Value matrix) { return matrix.shape().back(); }

Shape with_matrix(Shape batch, Expr rows, Expr columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Type attended_type(const Node& node) {
  const Value q = node.operands[0];
  const Value k = node.operands[1];
  const Value v = node.operands[2];
  expect_float(q);
  const Shape batch = batch_shape(node, std::span(node.operands).first(3));
  require(node, columns_of(q), Relation::equal, columns_of(k), "queries {} do not match keys {}",
          q.type(), k.type());
  require(node, rows_of(k), Relation::equal, rows_of(v), "keys {} do not match values {}", k.type(),
          v.type());
  if (!(node.attributes.cap >= 0 && node.attributes.cap < HUGE_VALF))
    fail("cannot cap scores at {}", node.attributes.cap);
  return {q.dtype(), with_matrix(batch, rows_of(q), columns_of(v))};
}

/// A bias, a keep, and a second of each, from the operand `first` on.
void check_masks(const Node& node, size_t first, DType bias, const Shape& scores) {
  for (size_t i = 0; i < 4; ++i) {
    const Value mask = node.operands[first + i];
    const DType dtype = i % 2 == 0 ? bias : DType::boolean;
    if (!mask) continue;
    if (mask.dtype() != dtype) fail("the mask {} should be {}", mask.type(), dtype);
    require_expands(node, mask, scores);
  }
}

}  // namespace

Types elementwise(Node& node) {
  const TypeRule rule = info(node.op).type_rule;
  const DType dtype = operand_dtype(node, 0);
  if (!accepts(rule, dtype)) {
    fail("cannot take {}",
         join(node.operands, " and ", [](Value x) { return to_string(x.type()); }));
  }
  return {broadcast_result(node, rule == TypeRule::predicate ? DType::boolean : dtype)};
}

Types cast(Node& node) { return {{node.attributes.dtype, node.operands[0].shape()}}; }

Types scalar(Node& node) {
  const Value x = node.operands[0];
  if (x.rank() != 0) fail("needs a tensor of rank 0, not {}", x.type());
  if (is_float(x.dtype())) return {scalar_type(DType::f64)};
  return {scalar_type(is_integer(x.dtype()) ? DType::i64 : DType::boolean)};
}

Types where(Node& node) {
  if (node.operands[0].dtype() != DType::boolean) {
    fail("the condition must be bool, not {}", node.operands[0].type());
  }
  return {broadcast_result(node, operand_dtype(node, 1))};
}

Types reduce(Node& node) {
  const DType dtype = node.operands[0].dtype();
  const bool widens = node.op == Op::reduce_sum || node.op == Op::reduce_prod;
  return {{widens ? summed_dtype(dtype) : dtype, settle_reduction(node)}};
}

Types scan(Node& node) {
  settle_axis(node);
  return {{summed_dtype(node.operands[0].dtype()), node.operands[0].shape()}};
}

Types argsort(Node& node) {
  const Value x = node.operands[0];
  Shape shape = x.shape();
  Expr& size = shape[settle_axis(node)];
  for (const auto& [low, high] :
       {std::pair(Expr(0), node.attributes.size), std::pair(node.attributes.size, size)}) {
    require(node, low, Relation::at_most, high, "cannot take {} elements along axis {} of {}",
            node.attributes.size, node.attributes.axis, x.type());
  }
  size = node.attributes.size;
  return {{DType::i64, std::move(shape)}};
}

Types matmul(Node& node) {
  const Value lhs = node.operands[0];
  const Value rhs = node.operands[1];
  Shape batch = batch_shape(node, std::span(node.operands).first(2));
  require(node, columns_of(lhs), Relation::equal, rows_of(rhs), "cannot contract {} with {}",
          lhs.type(), rhs.type());
  return {{lhs.dtype(), with_matrix(std::move(batch), rows_of(lhs), columns_of(rhs))}};
}

Types matmul_bytes(Node& node) {
  const Value lhs = node.operands[0];
  const Value rhs = node.operands[1];
  if (lhs.dtype() != DType::u8 || rhs.dtype() != DType::i8 || std::min(lhs.rank(), rhs.rank()) < 2)
    fail("needs matrices of u8 and i8, not {} and {}", lhs.type(), rhs.type());
  require(node, columns_of(lhs), Relation::equal, rows_of(rhs), "cannot contract {} with {}",
          lhs.type(), rhs.type());
  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(*node.graph, std::array{batch_of(lhs), batch_of(rhs)});
  return {{DType::i32, with_matrix(batch, rows_of(lhs), columns_of(rhs))}};
}

Types matmul_blocks(Node& node) {
  const Value lhs = node.operands[0];
  const Value codes = node.operands[1];
  const int64_t step = node.attributes.step;
  const bool has_nibbles = codes.dtype() == DType::u8;
  const auto expect = [&](Value operand, DType dtype, const Shape& shape) {
    if (!operand || operand.dtype() != dtype || operand.shape() != shape)
      fail("with blocks of {}, it needs {}[{}]", step, dtype, join(shape));
  };
  if (lhs.rank() < 2 || codes.rank() != 2 || !static_dims(codes.shape()) ||
      !columns_of(lhs).is_constant() || columns_of(lhs) == 0 || step < 1 || step % 8 != 0)
    fail("cannot multiply {} with {} in blocks of {}", lhs.type(), codes.type(), step);
  const int64_t depth = columns_of(lhs).constant();
  const int64_t blocks = divide_up(depth, step);
  const Expr columns = columns_of(codes);
  expect(codes, has_nibbles ? DType::u8 : DType::i8,
         {has_nibbles ? divide_up(depth, 8) * 4 : depth, columns});
  const Value scales = node.operands[2];
  expect(scales, scales.dtype() == DType::f16 ? DType::f16 : DType::f32, {blocks, columns});
  if (node.operands[3]) expect(node.operands[3], DType::f16, {blocks, columns});
  Shape shape = lhs.shape();
  const bool takes_codes = depth % step == 0 && lhs.dtype() == DType::i8;
  expect(lhs, takes_codes ? DType::i8 : DType::f32, shape);
  shape.back() = blocks;
  for (const Value extra : std::span(node.operands).subspan(4)) {
    if (extra && !takes_codes) fail("{} takes no scales or sums", lhs.type());
    if (takes_codes) expect(extra, DType::f32, shape);
  }
  shape.back() = columns;
  return {{DType::f32, std::move(shape)}};
}

Types dense(Node& node) {
  const Attributes& at = node.attributes;
  expect_float(node.operands[0]);
  Type type = matmul(node)[0];
  if (at.dtype != type.dtype && at.dtype != computed_in(type.dtype))
    fail("cannot give {} from {}", at.dtype, type.dtype);
  if (at.relu && at.gelu) fail("takes `relu` or `gelu`, not both");
  type.dtype = at.dtype;
  if (const Value bias = node.operands[2]) {
    constexpr std::string_view misfit = "the bias {} does not suit the result {}";
    if (bias.rank() != 1 || bias.dtype() != at.dtype) fail(misfit, bias.type(), type);
    require(node, bias.shape()[0], Relation::equal, type.shape.back(), misfit, bias.type(), type);
  }
  return {type};
}

Types attention(Node& node) {
  const Type result = attended_type(node);
  Shape scores = result.shape;
  scores.back() = rows_of(node.operands[1]);
  check_masks(node, 3, result.dtype, scores);
  return {result};
}

Types attention_gradients(Node& node) {
  Type result = attention(node)[0];
  const Value gradient = node.operands.back();
  const auto leading = std::span(result.shape).first(result.shape.size() - 2);
  for (const Value x : {node.operands[0], node.operands[1], node.operands[2], gradient}) {
    if (x.dtype() != DType::f32 || x.rank() != result.rank()) fail("cannot take {}", x.type());
    const Expr rows = x == gradient ? rows_of(node.operands[0]) : rows_of(x);
    const Shape wanted = joined({leading, Shape{rows, result.shape.back()}});
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      require(node, x.shape()[axis], Relation::equal, wanted[axis], "{} should be [{}]", x.type(),
              join(wanted));
    }
  }
  if (node.attributes.fill != -HUGE_VAL && !node.attributes.adds_fill)
    fail("cannot put {} in the place of a score", node.attributes.fill);
  result.shape.end()[-2] = rows_of(node.operands[0]) + 2 * rows_of(node.operands[1]);
  return {result};
}

Types ragged_attention(Node& node) {
  const Type result = attended_type(node);
  const Shape& batch = node.attributes.shape;
  const Value places = node.operands.back();
  if (batch.size() != 2 || places.dtype() != DType::i64 || places.rank() != 1)
    fail("cannot take {} for places in a batch of [{}]", places.type(), join(batch));
  if (result.dtype == DType::f64) fail("cannot take {}", node.operands[0].type());
  for (const Value rows : std::span(node.operands).first(2)) {
    require(node, rows_of(rows), Relation::equal, places.shape()[0], "{} does not match places {}",
            rows.type(), places.type());
  }
  const auto heads = std::span(result.shape).first(result.shape.size() - 2);
  check_masks(node, 3, result.dtype, joined({Shape{batch[0]}, heads, Shape(2, batch[1])}));
  return {result};
}

Types mask_peaks(Node& node) {
  const Shape& scores = node.attributes.shape;
  if (scores.size() < 3) fail("needs scores of rank 3 or more, not [{}]", join(scores));
  for (const Expr size : scores) require(node, 0, Relation::at_most, size, "a size is negative");
  check_masks(node, 0, DType::f32, scores);
  return {{DType::f32, {scores[0], scores.end()[-1] + scores.end()[-2]}}};
}

Types relu(Node& node) {
  const Value x = node.operands[0];
  if (x.dtype() == DType::boolean) fail("cannot take {}", x.type());
  return {{x.dtype(), x.shape()}};
}

Types sigmoid(Node& node) {
  const Value x = node.operands[0];
  return {{is_float(x.dtype()) ? x.dtype() : DType::f32, x.shape()}};
}

Types floating(Node& node) {
  const Value x = node.operands[0];
  expect_float(x);
  return {{x.dtype(), x.shape()}};
}

Types softmax(Node& node) {
  settle_axis(node);
  return floating(node);
}

Types mean(Node& node) {
  expect_float(node.operands[0]);
  return {{node.operands[0].dtype(), settle_reduction(node)}};
}

Types arg_reduce(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  require(node, 1, Relation::at_most, x.shape()[axis], "axis {} of {} is empty", axis, x.type());
  return {{DType::i64, reduced_shape(x.shape(), {axis}, node.attributes.keep_dims)}};
}

Types layer_norm(Node& node) {
  const Value x = node.operands[0];
  expect_float(x);
  Shape moments = x.shape();
  std::fill(moments.begin() + settle_axis(node), moments.end(), 1);
  for (const Value parameter : std::span(node.operands).subspan(1)) {
    if (!parameter) continue;
    expect_float(parameter);
    require_expands(node, parameter, x.shape());
  }
  const Type statistic{computed_in(x.dtype()), moments};
  return {{x.dtype(), x.shape()}, statistic, statistic};
}

}  // namespace supple::rules
