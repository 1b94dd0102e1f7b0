// The softmax at the heart of attention.
#pragma once

#include "base/math_coefficients.h"
#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

inline constexpr float minus_infinity = -__builtin_inff();

template <int Degree = 0>
HWY_INLINE Vector exp_tail(Vector r) {
  constexpr float coefficient = math::exp_tail[Degree];
  if constexpr (Degree + 1 == math::exp_tail.size()) {
    return hn::Set(floats, coefficient);
  } else {
    return hn::MulAdd(exp_tail<Degree + 1>(r), r, hn::Set(floats, coefficient));
  }
}

/// exp(x) for x <= 0 or NaN. Weights below 2^-100 become zero: they cannot change a sum that
/// includes 1, and their products would be subnormal, which is slow.
HWY_INLINE Vector exp_of_nonpositive(Vector x) {
  const auto vanishes = x < hn::Set(floats, -69.0F);
  x = hn::IfThenZeroElse(vanishes, x);
  const Vector shift = hn::Set(floats, math::rounding_shift + 127);
  const Vector biased = hn::MulAdd(x, hn::Set(floats, math::log2_e), shift);
  const Vector n = biased - shift;
  Vector r = hn::NegMulAdd(n, hn::Set(floats, math::ln2_high), x);
  r = hn::NegMulAdd(n, hn::Set(floats, math::ln2_low), r);
  const Vector power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, biased)));
  const Vector growth = hn::MulAdd(exp_tail(r), r * r, r);
  return hn::IfThenZeroElse(vanishes, hn::MulAdd(growth, power, power));
}

/// Applies masks of any strides one element at a time, for the compiler to vectorise if it can.
inline void mask_elements(const SoftmaxRows& job, int64_t row, float* scores) {
  const float* bias = job.masks.bias.data;
  const std::uint8_t* keep = job.masks.keep.data;
  const int64_t columns = job.columns;
  const float scale = job.masks.options.scale;
  const float fill = job.masks.options.fill;
  if (bias == nullptr) {
    for (int64_t i = 0; i < columns; ++i) scores[i] *= scale;
  } else {
    bias += row * job.masks.bias.row_stride;
    const int64_t step = job.masks.bias.column_stride;
    for (int64_t i = 0; i < columns; ++i) scores[i] = scores[i] * scale + bias[i * step];
  }
  if (keep == nullptr) return;
  keep += row * job.masks.keep.row_stride;
  const int64_t step = job.masks.keep.column_stride;
  if (step == 1) {
    for (int64_t i = 0; i < columns; ++i) scores[i] = keep[i] != 0 ? scores[i] : fill;
  } else {
    for (int64_t i = 0; i < columns; ++i) scores[i] = keep[i * step] != 0 ? scores[i] : fill;
  }
}

/// Scales and masks one row in place, pads it with -inf, and returns its maximum.
HWY_INLINE float finish_scores(const SoftmaxRows& job, int64_t row, float* scores) {
  const bool is_simple = job.masks.keep.data == nullptr &&
                         (job.masks.bias.data == nullptr || job.masks.bias.column_stride == 1);
  if (!is_simple) mask_elements(job, row, scores);
  const Vector scale = hn::Set(floats, is_simple ? job.masks.options.scale : 1.0F);
  const float* bias = is_simple && job.masks.bias.data != nullptr
                          ? job.masks.bias.data + row * job.masks.bias.row_stride
                          : nullptr;
  const int64_t columns = job.columns;
  const Vector lowest = hn::Set(floats, minus_infinity);
  Vector highest = lowest;
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = columns - column;
    const Vector addend = bias != nullptr ? load_up_to(bias + column, count) : hn::Zero(floats);
    Vector score = hn::MulAdd(hn::LoadU(floats, scores + column), scale, addend);
    if (count < lanes) score = hn::IfThenElse(hn::FirstN(floats, count), score, lowest);
    hn::StoreU(score, floats, scores + column);
    highest = hn::Max(highest, score);
  }
  return hn::GetLane(hn::MaxOfLanes(floats, highest));
}

HWY_INLINE float exponentiate(float* scores, int64_t columns, float highest) {
  const Vector offset = hn::Set(floats, highest);
  Vector sum = hn::Zero(floats);
  for (int64_t column = 0; column < columns; column += lanes) {
    const Vector weight = exp_of_nonpositive(hn::LoadU(floats, scores + column) - offset);
    hn::StoreU(weight, floats, scores + column);
    sum += weight;
  }
  return hn::GetLane(hn::SumOfLanes(floats, sum));
}

inline void softmax(const SoftmaxRows& job) {
  // One sweep for each stage, so that the rows' long chains of dependent steps overlap.
  for (int64_t row = 0; row < job.rows; ++row) {
    const float highest = finish_scores(job, row, job.scores + row * job.stride);
    const float before = job.running[row].highest;
    job.running[row].highest = highest > before ? highest : before;
    const bool falls = highest > before && before != minus_infinity;
    job.corrections[row] =
        falls ? hn::GetLane(exp_of_nonpositive(hn::Set(floats, before - highest))) : 1;
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    RunningSoftmax& running = job.running[row];
    // Scores of -inf less 0 give weights of 0, where less their own maximum they give NaN.
    const float offset = running.highest == minus_infinity ? 0 : running.highest;
    running.sum = running.sum * job.corrections[row] +
                  exponentiate(job.scores + row * job.stride, job.columns, offset);
  }
  for (int64_t row = 0; row < job.rows && job.masks.options.zero_nan; ++row) {
    if (__builtin_isnan(job.running[row].sum) == 0) continue;
    __builtin_memset(job.scores + row * job.stride, 0, job.columns * sizeof(float));
    job.corrections[row] = 0;
  }
}

inline void score_keys(const float* query, MatrixView<float> keys, int64_t count, int64_t depth,
                       float* scores) {
  for (int64_t key = 0; key < count; ++key) {
    const float* row = keys.data + key * keys.row_stride;
    Vector sum = hn::Zero(floats);
    for (int64_t i = 0; i < depth; i += lanes)
      sum = hn::MulAdd(load_up_to(query + i, depth - i), load_up_to(row + i, depth - i), sum);
    scores[key] = hn::GetLane(hn::SumOfLanes(floats, sum));
  }
}

inline void scale_rows(float* data, int64_t stride, int64_t rows, int64_t columns,
                       const float* factors) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vector factor = hn::Set(floats, factors[row]);
    for (int64_t column = 0; column < columns; column += lanes) {
      float* at = data + row * stride + column;
      store_up_to(load_up_to(at, columns - column) * factor, at, columns - column);
    }
  }
}

}  // namespace supple::HWY_NAMESPACE
