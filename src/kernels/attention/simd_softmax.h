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

/// exp(x) as `power * (1 + growth)`, for x from -69 to 0 or NaN.
struct Exponential {
  HWY_INLINE explicit Exponential(Vector x) {
    const Vector shift = hn::Set(floats, math::rounding_shift + 127);
    const Vector biased = hn::MulAdd(x, hn::Set(floats, math::log2_e), shift);
    const Vector n = biased - shift;
    Vector r = hn::NegMulAdd(n, hn::Set(floats, math::ln2_high), x);
    r = hn::NegMulAdd(n, hn::Set(floats, math::ln2_low), r);
    power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, biased)));
    growth = hn::MulAdd(exp_tail(r), r * r, r);
  }

  Vector power;
  Vector growth;
};

/// exp(x) for x <= 0 or NaN. Weights below 2^-100 become zero: they cannot change a sum that
/// includes 1, and their products would be subnormal, which is slow.
HWY_INLINE Vector exp_of_nonpositive(Vector x) {
  const auto vanishes = x < hn::Set(floats, -69.0F);
  const Exponential exp(hn::IfThenZeroElse(vanishes, x));
  return hn::IfThenZeroElse(vanishes, hn::MulAdd(exp.growth, exp.power, exp.power));
}

/// cap * tanh(x / cap), by tanh(y) = -m / (2 + m) where m = exp(-2y) - 1.
HWY_INLINE Vector capped(Vector x, float cap) {
  const Vector exponent = hn::Abs(x) * hn::Set(floats, -2 / cap);
  const Vector lowest = hn::Set(floats, -69.0F);
  const Exponential exp(hn::IfThenElse(exponent < lowest, lowest, exponent));
  const Vector m = hn::MulAdd(exp.growth, exp.power, exp.power - hn::Set(floats, 1.0F));
  return hn::CopySign(hn::Set(floats, cap) * m / (hn::Set(floats, 2.0F) + m), x);
}

/// One row of a mask, which is read a vector at a time. Lanes from `count` on are not read.
template <class Element>
class MaskLine {
 public:
  MaskLine(const MatrixView<Element>& mask, int64_t row)
      : data_(mask.data + row * mask.row_stride), step_(mask.column_stride) {}

  explicit operator bool() const { return data_ != nullptr; }

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag tag, int64_t column, int64_t count) const {
    if (HWY_LIKELY(step_ == 1 && count >= lanes)) return hn::LoadU(tag, data_ + column);
#if HWY_TARGET <= HWY_AVX3
    if (step_ == 1) return hn::MaskedLoad(hn::FirstN(tag, count), tag, data_ + column);
#endif
    Element some[lanes] = {};
    for (int64_t i = 0; i < least(count, lanes); ++i) some[i] = data_[(column + i) * step_];
    return hn::LoadU(tag, some);
  }

 private:
  const Element* data_;
  int64_t step_;
};

/// Replaces each vector of a row with `score_of(vector, column, columns left)`, pads the row with
/// -inf, and returns its maximum.
template <class ScoreOf>
HWY_INLINE float rewrite_scores(float* scores, int64_t columns, ScoreOf score_of) {
  const Vector lowest = hn::Set(floats, minus_infinity);
  Vector highest = lowest;
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = columns - column;
    Vector score = score_of(hn::LoadU(floats, scores + column), column, count);
    if (count < lanes) score = hn::IfThenElse(hn::FirstN(floats, count), score, lowest);
    hn::StoreU(score, floats, scores + column);
    highest = hn::Max(highest, score);
  }
  return hn::GetLane(hn::MaxOfLanes(floats, highest));
}

/// Scales and masks one row in place, and returns its maximum.
HWY_INLINE float finish_scores(const SoftmaxRows& job, int64_t row, float* scores) {
  const Masks& masks = job.masks;
  const ScoreOptions options = masks.options;
  const MaskLine<float> biases[2] = {{masks.biases[0], row}, {masks.biases[1], row}};
  const MaskLine<std::uint8_t> keeps[2] = {{masks.keeps[0], row}, {masks.keeps[1], row}};
  const Vector scale = hn::Set(floats, options.scale);
  if (!keeps[0] && !keeps[1] && !biases[1] && options.cap == 0 &&
      (!biases[0] || masks.biases[0].column_stride == 1)) {
    const float* bias = masks.biases[0].data + row * masks.biases[0].row_stride;
    return rewrite_scores(scores, job.columns, [&](Vector dot, int64_t column, int64_t count) {
      return hn::MulAdd(dot, scale,
                        bias != nullptr ? load_up_to(bias + column, count) : hn::Zero(floats));
    });
  }
  const hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
  const Vector fill = hn::Set(floats, options.fill);
  return rewrite_scores(scores, job.columns, [&](Vector dot, int64_t column, int64_t count) {
    Vector score = options.cap == 0 ? dot * scale : capped(dot * scale, options.cap);
    Mask is_dropped = hn::FirstN(floats, 0);
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      if (biases[i]) score += biases[i].load(floats, column, count);
      if (!keeps[i]) continue;
      const auto kept = hn::PromoteTo(integers, keeps[i].load(bytes, column, count));
      is_dropped = hn::Or(is_dropped, hn::RebindMask(floats, kept == hn::Zero(integers)));
    }
    return hn::IfThenElse(is_dropped, options.adds_fill ? score + fill : fill, score);
  });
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

inline void softmax_gradients(const SoftmaxGradients& job) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* weights = job.weights + row * job.stride;
    float* gradients = job.gradients + row * job.stride;
    Vector sum = hn::Zero(floats);
    for (int64_t i = 0; i < job.columns; i += lanes)
      sum = hn::MulAdd(hn::LoadU(floats, weights + i), load_up_to(gradients + i, job.columns - i),
                       sum);
    const Vector mean = hn::SumOfLanes(floats, sum);
    for (int64_t i = 0; i < job.columns; i += lanes) {
      const Vector change = (hn::LoadU(floats, gradients + i) - mean) * hn::Set(floats, job.scale);
      hn::StoreU(hn::LoadU(floats, weights + i) * change, floats, gradients + i);
    }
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
