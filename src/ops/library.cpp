#include "ops/library.h"

#include <cmath>
#include <utility>

#include "ir/promotion.h"
#include "ops/expand.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

Value matmul_by_sums(Value lhs, Value rhs) {
  return apply(Op::reduce_sum, {unsqueeze(lhs, -1) * unsqueeze(rhs, -3)}, {.axes = {-2}});
}

Values widened_operands(const Node& node) {
  Values operands = node.operands;
  for (Value& operand : operands) {
    if (operand) operand = widen(operand);
  }
  return operands;
}

Value attention_by(Value (*product)(Value, Value), const Values& operands, const Attributes& at) {
  Graph& graph = operands[0].graph();
  const Value scores =
      AttentionMasks(operands, at).scores(product(operands[0], transpose(operands[1])), at);
  Value weights = expand_softmax(scores, -1);
  if (at.zero_masked) {
    const Value is_masked = binary(Op::eq, reduce(Op::reduce_max, scores, {-1}), -INFINITY);
    weights = where(is_masked, literal(graph, 0.0), weights);
  }
  if (at.zero_nan) {
    weights = where(apply(Op::is_nan, {weights}), literal(graph, 0.0), weights);
  }
  return product(weights, operands[2]);
}

Value widened_product(const Values& operands) {
  return (operands[0].dtype() == DType::f32 ? matmul : matmul_by_sums)(operands[0], operands[1]);
}

Value widened_dense(const Values& operands, const Attributes& at) {
  const Value y = operands[2] ? widened_product(operands) + operands[2] : widened_product(operands);
  if (at.relu) return apply(Op::relu, {y});
  return at.gelu ? apply(Op::gelu, {y}, {.approximate = true}) : y;
}

Value narrowed_constant(Value value, DType half) {
  const Tensor wide = constant_of(value)->dense();
  const Tensor narrow = Tensor::empty(half, wide.shape());
  for (int64_t i = 0; i < wide.element_count(); ++i) {
    const Number number = double{wide.data<float>()[i]};
    write_number(half, narrow.data() + i * size_of(half), number);
    if (read_number(half, narrow.data() + i * size_of(half)) != number) return {};
  }
  return constant(value.graph(), narrow, value.type().device);
}

}  // namespace

Value widened_library_op(Value value) {
  const Node& node = value.node();
  if (has_trait(node.op, trait::scatters)) return flat_scatter(node);
  switch (node.op) {
    case Op::matmul: return widened_product(widened_operands(node));
    case Op::dense: return widened_dense(widened_operands(node), node.attributes);
    case Op::convolve:
      return is_half(value.dtype()) ? apply(node.op, widened_operands(node), node.attributes)
                                    : Value();
    case Op::attention:
    case Op::ragged_attention:
      return value.dtype() == DType::f64
                 ? attention_by(matmul_by_sums, node.operands, node.attributes)
                 : apply(node.op, widened_operands(node), node.attributes);
    default: break;
  }
  const bool walks_axis = has_trait(node.op, trait::scans) || node.op == Op::argsort;
  return walks_axis ? apply(node.op, {widest_of_kind(value.operand(0))}, node.attributes) : Value();
}

AttentionMasks::AttentionMasks(const Values& operands, const Attributes& at) {
  const auto join_into = [](Value& mask, Op joiner, Value more) {
    if (more) mask = mask ? apply(joiner, {mask, more}) : more;
  };
  for (const size_t position : {3, 5}) {
    join_into(bias, Op::add, operands[position]);
    join_into(keep, Op::bit_and, operands[position + 1]);
  }
  if (keep && at.adds_fill)
    join_into(bias, Op::add,
              where(std::exchange(keep, {}), full(widen(operands[0]), {}, 0.0), at.fill));
}

Value AttentionMasks::scores(Value products, const Attributes& at) const {
  Value result = at.scale != 1 ? products * at.scale : products;
  if (at.cap != 0) result = tanh(result / at.cap) * at.cap;
  if (bias) result = result + bias;
  return keep ? where(keep, result, at.fill) : result;
}

Value attention_by_products(const Node& attention) {
  return attention_by(matmul, widened_operands(attention), attention.attributes);
}

Value mask_peaks_by_reductions(const Node& peaks) {
  const Attributes& at = peaks.attributes;
  const Value zeros = full(peaks, at.shape, 0.0);
  Values operands = {zeros, zeros, zeros};
  operands.insert(operands.end(), peaks.operands.begin(), peaks.operands.end());
  const int64_t heads = std::ssize(at.shape) - 3;
  const Value scores = reshape(AttentionMasks(operands, at).scores(zeros, at),
                               {at.shape[0], element_count(std::span(at.shape).subspan(1, heads)),
                                at.shape.end()[-2], at.shape.end()[-1]});
  const Value in_heads = apply(Op::reduce_max, {scores}, {.axes = {3}});
  return cat({apply(Op::reduce_max, {scores}, {.axes = {1, 2}}),
              apply(Op::reduce_min, {in_heads}, {.axes = {1}})},
             1);
}

Value finish_convolution(Value sums, Value bias, const Attributes& at) {
  if (bias) sums = sums + bias;
  if (at.low > -HUGE_VAL) sums = max(sums, at.low);
  return at.high < HUGE_VAL ? min(sums, at.high) : sums;
}

Value narrowed(Value value, DType half) {
  if (value.dtype() != DType::f32) return {};
  if (value.op() == Op::constant) return narrowed_constant(value, half);
  if (value.op() == Op::cast) return value.operand(0).dtype() == half ? value.operand(0) : Value();
  const Value base =
      has_trait(value.op(), trait::view) ? narrowed(value.operand(0), half) : Value();
  return base ? apply(value.op(), {base}, value.attributes()) : base;
}

}  // namespace supple::ops
