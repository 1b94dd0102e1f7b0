#include "passes/weights/screen_heads.h"

#include <array>
#include <cmath>
#include <numeric>

#include "ir/constant.h"
#include "ir/rewrite.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "passes/weights/rounding.h"
#include "sym/prove.h"

namespace supple {
namespace {

using namespace ops;

/// With more rows, arithmetic takes longer than reading the weight, and more columns are kept.
constexpr int64_t max_screened_rows = 64;
/// A smaller weight is read in less time than the screening takes.
constexpr int64_t min_screened_elements = 1 << 22;
/// It is added to each norm, for the squares that are too small for f32.
constexpr float least_norm = 1e-16F;
/// This share of a column's norm is added to its error, for the rounding of sums in f32.
constexpr float summing_error = 2e-5F;

/// A product, and the biases and masks that it goes through before the highest is picked.
struct Head {
  Value product;
  Values steps;
};

/// Which operand of a step has the scores.
size_t scores_position(Value step) { return step.op() == Op::add ? 0 : 2; }

bool find_head(Value scores, std::span<const int> uses, Head& head) {
  if (scores.dtype() != DType::f32 || uses[scores.node().position] != 1) return false;
  if (scores.op() == Op::matmul) {
    head.product = scores;
    return true;
  }
  const auto is_as_wide = [&](Value x) {
    return x.rank() > 0 && x.shape().back() == scores.shape().back();
  };
  if (scores.op() == Op::reshape)
    return is_as_wide(scores.operand(0)) && find_head(scores.operand(0), uses, head);
  if (scores.op() != Op::add && scores.op() != Op::where) return false;
  const Value before = scores.operand(scores_position(scores));
  if (before.shape() != scores.shape() || !find_head(before, uses, head)) return false;
  head.steps.push_back(scores);
  return true;
}

/// Its columns must lie whole in memory, as those of PyTorch's linear layers do.
bool is_worth_screening(Value product) {
  const Tensor* weight = constant_of(product.operand(1));
  if (weight == nullptr || weight->rank() != 2 || weight->dtype() != DType::f32) return false;
  const Shape& shape = product.shape();
  return weight->element_count() >= min_screened_elements && weight->strides()[0] == 1 &&
         weight->shape()[0] % block_terms == 0 && weight->shape()[1] > weight->shape()[0] &&
         sym::provably_at_most(element_count(std::span(shape).first(shape.size() - 1)),
                               max_screened_rows);
}

struct ColumnNorms {
  Tensor rounded;
  Tensor lost;  ///< Of what rounding took away.
};

/// `rounded` is from `in_blocks`.
ColumnNorms measure_columns(const Tensor& weight, Value rounded) {
  const auto [depth, count] = std::pair(weight.shape()[0], weight.shape()[1]);
  const auto* code = constant_of(rounded.operand(0).operand(0))->data<std::int8_t>();
  const auto* scale = constant_of(rounded.operand(0).operand(1))->data<float>();
  ColumnNorms norms{Tensor::empty(DType::f32, {count}), Tensor::empty(DType::f32, {count})};
  const auto norm = [](const std::array<float, block_terms>& squares) {
    return std::sqrt(std::reduce(squares.begin(), squares.end())) + least_norm;
  };
  for (int64_t column = 0; column < count; ++column) {
    const float* exact = weight.data<float>() + column * weight.strides()[1];
    std::array<float, block_terms> kept{};
    std::array<float, block_terms> lost{};
    for (int64_t first = 0; first < depth; first += block_terms, code += block_terms, ++scale) {
      for (int64_t i = 0; i < block_terms; ++i) {
        const float number = static_cast<float>(code[i]) * *scale;
        kept[i] += number * number;
        lost[i] += (exact[first + i] - number) * (exact[first + i] - number);
      }
    }
    norms.rounded.data<float>()[column] = norm(kept);
    norms.lost.data<float>()[column] = norm(lost) + summing_error * norm(kept);
  }
  return norms;
}

Value row_norms(Value x) {
  return apply(Op::sqrt, {reduce(Op::reduce_sum, x * x, {1})}) + least_norm;
}

/// How far `matmul(x, rounded)` may be from the exact product.
Value error_bounds(Value x, const Tensor& weight, Value rounded) {
  const Values blocks = rounded_blocks(x, block_terms);
  const Value codes =
      reshape(cast(blocks[0], DType::f32), joined({blocks[1].shape(), Shape{block_terms}}));
  const Value lost = x - reshape(codes * unsqueeze(blocks[1], 2), x.shape());
  const ColumnNorms norms = measure_columns(weight, rounded);
  return row_norms(x) * constant(x.graph(), norms.lost) +
         row_norms(lost) * constant(x.graph(), norms.rounded);
}

/// The position of the highest score in each row. `head` is of the new graph.
Value screened(const Head& head) {
  const Value weight = head.product.operand(1);
  const Value rounded = in_blocks(weight, 8);
  if (!rounded) return {};
  const Shape& shape = head.product.shape();
  const Expr rows = element_count(std::span(shape).first(shape.size() - 1));
  const Value x = reshape(head.product.operand(0), {rows, weight.shape()[0]});
  const auto after_steps = [&](Value scores, Value columns) {
    for (const Value step : head.steps) {
      Values operands = step.node().operands;
      for (Value& other : operands) {
        if (other == step.operand(scores_position(step))) {
          other = scores;
        } else if (other.rank() > 0) {
          other = reshape(broadcast(other, step.shape()), {rows, shape.back()});
          if (columns) other = take(other, 1, columns);
        }
      }
      scores = apply(step.op(), operands);
    }
    return scores;
  };

  const Value rough = after_steps(matmul(x, rounded), {});
  const Value bounds = error_bounds(x, *constant_of(weight), rounded);
  // A comparison with NaN is false, so then every column is kept. The first always is.
  const Value loses = lt(rough + bounds, reduce(Op::reduce_max, rough - bounds, {1}));
  const Value chances = reduce(Op::reduce_max, where(loses, 0.0, full(x, {}, 1)), {0});
  const Value kept = true_positions(gt(chances, 0) | eq(iota(x.graph(), shape.back()), 0));

  const Value exact = after_steps(matmul(x, transpose(take(transpose(weight), 0, kept))), kept);
  return take(kept, 0, apply(Op::argmax, {exact}, {.axis = 1}));
}

}  // namespace

Graph screen_heads(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    copier.copy(node, [](const Graph& region) { return rebuild(region); });
    Head head;
    if (node.op != Op::argmax || node.attributes.axis != node.operands[0].rank() - 1 ||
        !find_head(node.operands[0], uses, head) || !is_worth_screening(head.product))
      continue;
    head.product = copier[head.product];
    for (Value& step : head.steps) step = copier[step];
    if (const Value best = screened(head))
      copier.assign(node, {reshape(best, copier[Value(node)].shape())});
  }
  return copier.finish();
}

}  // namespace supple
