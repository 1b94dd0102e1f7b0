// What attention's two kernels share. For each query and each stretch of keys, the first may leave
// a part for the second: the weighted sums of the values, the highest score and the total weight.
#pragma once

using supple::cuda::AttentionShape;

inline f32 hidden_score() { return __uint_as_float(0xff800000); }

/// What to take from each score, so that none overflows and hidden ones stay hidden.
inline f32 shift_for(f32 peak) { return peak == hidden_score() ? 0 : peak; }

inline Element averaged(f32 sum, f32 total, const AttentionShape& shape) {
  return cast<Element>(total == 0 && shape.zero_masked != 0 ? 0.0F : sum / total);
}

struct Head {
  i64 offset(const AttentionShape::Strides& strides, i64 row, i64 column) const {
    return batch * strides.batch + group * strides.group + head * strides.head + row * strides.row +
           column * strides.column;
  }

  i64 batch;
  i64 group;
  i64 head;
};
