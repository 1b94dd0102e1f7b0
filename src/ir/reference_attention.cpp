// The meaning of attention, and of the ops that share its masks.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/index_error.h"
#include "ir/arithmetic.h"
#include "ir/promotion.h"
#include "ir/reference.h"

namespace supple::reference {
namespace {

/// What the four masks, from the operand `first` on, do to scores of some shape.
class ScoreMasks {
 public:
  ScoreMasks(const ReferenceCall& call, size_t first, const Dims& scores)
      : at_(call.node.attributes) {
    for (size_t i = 0; i < masks_.size(); ++i) {
      if (call.node.operands[first + i]) masks_[i] = broadcast(call.operands[first + i], scores);
    }
  }

  /// For the score at a row-major position.
  [[nodiscard]] double apply(double score, int64_t position) const {
    const auto mask = [&](size_t i, double absent) {
      return masks_[i] ? as_real(element_at(*masks_[i], position)) : absent;
    };
    score += mask(0, 0) + mask(2, 0);
    if (mask(1, 1) != 0 && mask(3, 1) != 0) return score;
    return at_.adds_fill ? score + at_.fill : at_.fill;
  }

 private:
  const Attributes& at_;
  std::array<std::optional<Tensor>, 4> masks_;
};

void softmax_in_place(std::vector<double>& row, const Attributes& at) {
  const bool is_masked = std::ranges::count(row, -INFINITY) == std::ssize(row);
  double highest = -std::numeric_limits<double>::infinity();
  for (const double score : row) highest = std::max(highest, score);
  double total = 0;
  for (double& score : row) total += score = std::exp(score - highest);
  const bool is_dropped = (at.zero_masked && is_masked) || (at.zero_nan && std::isnan(total));
  for (double& weight : row) weight = is_dropped ? 0 : weight / total;
}

/// The keys that one query attends to.
struct SeenKeys {
  int64_t begin = 0;
  std::vector<int64_t> scores;  ///< The row-major position of each among the masks.
};

/// `keys_of` takes a head and a query.
Tensor attend(const ReferenceCall& call, const ScoreMasks& masks,
              FunctionRef<SeenKeys(int64_t, int64_t)> keys_of) {
  const Attributes& at = call.node.attributes;
  const Dims shape = call.dims(call.node.types[0].shape);
  const Tensor q = spread_batch(call.operands[0], shape);
  const Tensor k = spread_batch(call.operands[1], shape);
  const Tensor v = spread_batch(call.operands[2], shape);
  const int64_t depth = q.shape().end()[-1];
  const int64_t queries = shape.end()[-2];
  const int64_t keys = k.shape().end()[-2];
  const int64_t width = shape.end()[-1];
  std::vector<double> key_matrix;
  std::vector<double> value_matrix;
  const auto attend_to = [&](int64_t row) {
    const std::vector<double> query = elements_of<double>(q, row * depth, depth);
    const SeenKeys seen = keys_of(row / queries, row % queries);
    std::vector<double> weights;
    for (const int64_t position : seen.scores) {
      const auto key = key_matrix.begin() + (seen.begin + std::ssize(weights)) * depth;
      const double dot = std::inner_product(query.begin(), query.end(), key, 0.0) * at.scale;
      const double score =
          masks.apply(at.cap == 0 ? dot : at.cap * std::tanh(dot / at.cap), position);
      weights.push_back(as_real(convert(score, computed_in(q.dtype()))));
    }
    softmax_in_place(weights, at);
    std::vector<double> sums(width);
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      for (int64_t i = 0; i < width; ++i)
        sums[i] += weights[key] * value_matrix[(seen.begin + key) * width + i];
    }
    return sums;
  };
  std::vector<double> attended;
  return tabulate(call, [&](int64_t position) -> Number {
    const int64_t row = position / width;
    if (position % (queries * width) == 0) {
      key_matrix = elements_of<double>(k, row / queries * keys * depth, keys * depth);
      value_matrix = elements_of<double>(v, row / queries * keys * width, keys * width);
    }
    if (position % width == 0) attended = attend_to(row);
    return attended[position % width];
  });
}

}  // namespace

Tensor attention(const ReferenceCall& call) {
  Dims scores = call.dims(call.node.types[0].shape);
  const int64_t queries = scores.end()[-2];
  const int64_t keys = scores[scores.size() - 1] = call.operands[1].shape().end()[-2];
  return attend(call, {call, 3, scores}, [&](int64_t head, int64_t query) {
    SeenKeys seen{0, std::vector<int64_t>(keys)};
    std::iota(seen.scores.begin(), seen.scores.end(), (head * queries + query) * keys);
    return seen;
  });
}

Tensor attention_gradients(const ReferenceCall& call) {
  Attributes at = call.node.attributes;
  at.zero_masked = true;
  Dims scores = call.operands[0].shape();
  const int64_t queries = scores.end()[-2];
  const int64_t keys = call.operands[1].shape().end()[-2];
  const int64_t width = std::exchange(scores[scores.size() - 1], keys);
  const ScoreMasks masks(call, 3, scores);
  const auto gradients_of = [&](int64_t head) {
    const auto matrix = [&](size_t operand, int64_t rows) {
      return elements_of<double>(call.operands[operand], head * rows * width, rows * width);
    };
    const std::array given = {matrix(0, queries), matrix(1, keys), matrix(2, keys),
                              matrix(7, queries)};
    const auto& [q, k, v, of_result] = given;
    std::vector<double> found((queries + 2 * keys) * width);
    for (int64_t query = 0; query < queries; ++query) {
      const auto dot = [&](const auto& left, const auto& right, int64_t key) {
        const auto row = left.begin() + query * width;
        return std::inner_product(row, row + width, right.begin() + key * width, 0.0);
      };
      std::vector<double> weights;
      std::vector<double> of_weights;
      for (int64_t key = 0; key < keys; ++key) {
        const int64_t position = (head * queries + query) * keys + key;
        weights.push_back(
            as_real(convert(masks.apply(dot(q, k, key) * at.scale, position), DType::f32)));
        of_weights.push_back(dot(of_result, v, key));
      }
      softmax_in_place(weights, at);
      const double mean =
          std::inner_product(weights.begin(), weights.end(), of_weights.begin(), 0.0);
      for (int64_t key = 0; key < keys; ++key) {
        const double of_dot = weights[key] * (of_weights[key] - mean) * at.scale;
        for (int64_t i = 0; i < width; ++i) {
          found[query * width + i] += of_dot * k[key * width + i];
          found[(queries + key) * width + i] += of_dot * q[query * width + i];
          found[(queries + keys + key) * width + i] += weights[key] * of_result[query * width + i];
        }
      }
    }
    return found;
  };
  const int64_t count = (queries + 2 * keys) * width;
  std::vector<double> gradients;
  return tabulate(call, [&](int64_t position) -> Number {
    if (position % count == 0) gradients = gradients_of(position / count);
    return gradients[position % count];
  });
}

Tensor ragged_attention(const ReferenceCall& call) {
  const Shape& batch = call.node.attributes.shape;
  const std::span<const Expr> result = call.node.types[0].shape;
  const auto head_sizes = result.first(result.size() - 2);
  const int64_t heads = call.evaluate(element_count(head_sizes));
  const int64_t length = call.evaluate(batch[1]);
  const auto places =
      elements_of<int64_t>(call.operands.back(), 0, call.operands.back().shape()[0]);
  check_places(places, call.evaluate(batch[0] * batch[1]));
  const Dims scores = call.dims(joined({Shape{batch[0]}, head_sizes, Shape(2, batch[1])}));
  return attend(call, {call, 3, scores}, [&](int64_t head, int64_t query) {
    const int64_t sequence = places[query] / length;
    const int64_t row = (sequence * heads + head) * length + places[query] % length;
    auto place = std::ranges::lower_bound(places, sequence * length);
    SeenKeys seen{place - places.begin()};
    for (; place != places.end() && *place / length == sequence; ++place)
      seen.scores.push_back(row * length + *place % length);
    return seen;
  });
}

Tensor mask_peaks(const ReferenceCall& call) {
  const Shape& shape = call.node.attributes.shape;
  const Dims scores = call.dims(shape);
  const ScoreMasks masks(call, 0, scores);
  const int64_t heads = call.evaluate(element_count(std::span(shape).subspan(1, shape.size() - 3)));
  const int64_t queries = scores.end()[-2];
  const int64_t keys = scores.end()[-1];
  return tabulate(call, [&](int64_t position) {
    const int64_t sequence = position / (keys + queries);
    const int64_t place = position % (keys + queries);
    const bool is_key = place < keys;
    Number peak = is_key ? -HUGE_VAL : HUGE_VAL;
    for (int64_t head = sequence * heads; head < (sequence + 1) * heads; ++head) {
      Number highest = -HUGE_VAL;
      for (int64_t other = 0; other < (is_key ? queries : keys); ++other) {
        const int64_t score = is_key ? other * keys + place : (place - keys) * keys + other;
        highest =
            apply_elementwise(Op::max, highest, masks.apply(0, head * queries * keys + score));
      }
      peak = apply_elementwise(is_key ? Op::max : Op::min, peak, highest);
    }
    return peak;
  });
}

}  // namespace supple::reference
