// The inner loops of attention for a few queries.
#pragma once

#include "kernels/gemm/simd_multiply.h"

namespace supple::HWY_NAMESPACE {

/// The sum of the lanes of each vector, in a lane of its own.
template <int Count>
HWY_INLINE Vector sums_across(const Vector* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    const Vector low = sums_across<Count / 2>(vectors);
    const Vector high = sums_across<Count / 2>(vectors + Count / 2);
    return hn::ConcatEven(floats, high, low) + hn::ConcatOdd(floats, high, low);
  }
}

/// The scores of one query with as many keys as a vector has lanes. Past `count`, the last repeats.
template <DType Type, bool IsWhole>
HWY_INLINE Vector score_vector(const float* query, const Stored<Type>* keys, int64_t stride,
                               int64_t count, int64_t depth) {
  Vector sums[lanes];
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = hn::Zero(floats);
  for (int64_t i = 0; i < depth; i += lanes) {
    const Vector factor = hn::LoadU(floats, query + i);
    const Stored<Type>* key = keys + i;
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) {
      sums[lane] =
          hn::MulAdd(factor, widen_up_to<Type>(key, IsWhole ? lanes : depth - i), sums[lane]);
      key += IsWhole || lane + 1 < count ? stride : 0;
      pin(key);
    }
  }
  return sums_across<lanes>(sums);
}

/// Keys are fetched this far ahead of those being scored, which hides the latency of memory.
inline constexpr int64_t keys_ahead = 32;

HWY_INLINE void prefetch_row(const void* first, int64_t offset, int64_t bytes) {
  for (int64_t line = 0; line < bytes; line += cache_line)
    __builtin_prefetch(static_cast<const char*>(first) + offset + line, 0, 2);
}

inline void score_keys(const KeyScores& job) {
  with_float_type(job.dtype, [&](auto type) {
    using Element = Stored<type>;
    constexpr int64_t width = sizeof(Element);
    const int64_t stride = job.keys.row_stride;
    const int64_t query_stride = (job.depth + lanes - 1) & -lanes;
    for (int64_t first = 0; first < job.count; first += lanes) {
      const Element* keys = static_cast<const Element*>(job.keys.data) + first * stride;
      const int64_t count = job.count - first;
      for (int64_t row = 0, fetched = 0; row < job.rows; ++row) {
        // Each row fetches its share of later keys, and of the values that these will weigh.
        for (; fetched * job.rows < (row + 1) * lanes; ++fetched) {
          prefetch_row(keys, (fetched + keys_ahead) * stride * width, job.depth * width);
          prefetch_row(job.values, (first + fetched) * job.value_step, job.value_bytes);
        }
        const float* query = job.queries + row * query_stride;
        hn::StoreU(count >= lanes && job.depth == query_stride
                       ? score_vector<type, true>(query, keys, stride, count, job.depth)
                       : score_vector<type, false>(query, keys, stride, count, job.depth),
                   floats, job.scores + row * job.scores_stride + first);
      }
    }
  });
}

inline void add_scaled(const float* from, float factor, int64_t count, bool accumulates,
                       float* to) {
  for (int64_t i = 0; i < count; i += lanes) {
    const Vector before = accumulates ? load_up_to(to + i, count - i) : hn::Zero(floats);
    store_up_to(hn::MulAdd(load_up_to(from + i, count - i), hn::Set(floats, factor), before),
                to + i, count - i);
  }
}

}  // namespace supple::HWY_NAMESPACE
