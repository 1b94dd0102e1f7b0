// Copying a matrix of any strides into a panel, and widening 16-bit floats.
#pragma once

#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

/// Four floats from each of `lines[0]`, `lines[4]` and so on, until a vector of this kind is full.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* const* lines, int64_t offset) {
  if constexpr (sizeof(hn::Vec<Tag>) == 4 * sizeof(float)) {
    return hn::LoadU(tag, lines[0] + offset);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, lines + hn::Lanes(half), offset),
                       load_quads(half, lines, offset));
  }
}

/// Packs one vector of columns, each of which is contiguous, four rows at a time.
HWY_INLINE void pack_transposed(const float* from, int64_t step, int64_t rows, int64_t count,
                                float* to, int64_t stride) {
  const float* columns[lanes];
  for (int64_t lane = 0; lane < lanes; ++lane) columns[lane] = from + least(lane, count - 1) * step;
  const Mask inside = lanes_between(0, count);
  for (int64_t row = 0; row < rows; row += 4) {
    Vector quads[4];
    for (int i = 0; i < 4; ++i) quads[i] = load_quads(floats, columns + i, row);
    const Vector halves[2][2] = {{hn::InterleaveLower(floats, quads[0], quads[2]),
                                  hn::InterleaveLower(floats, quads[1], quads[3])},
                                 {hn::InterleaveUpper(floats, quads[0], quads[2]),
                                  hn::InterleaveUpper(floats, quads[1], quads[3])}};
    for (int i = 0; i < 4; ++i) {
      const auto& [even, odd] = halves[i / 2];
      const Vector line = i % 2 == 0 ? hn::InterleaveLower(floats, even, odd)
                                     : hn::InterleaveUpper(floats, even, odd);
      hn::StoreU(hn::IfThenElseZero(inside, line), floats, to + (row + i) * stride);
    }
  }
}

/// It only moves bits, so any words of 32 bits may stand in for the floats.
inline void pack_floats(MatrixView<void> matrix, int64_t rows, int64_t columns, void* panel,
                        int64_t stride) {
  const MatrixView<float> from{static_cast<const float*>(matrix.data), matrix.row_stride,
                               matrix.column_stride};
  float* const to = static_cast<float*>(panel);
  const int64_t step = from.column_stride;
  const bool can_gather = step > -(1 << 24) && step < (1 << 24);  // Offsets have 32 bits.
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = columns - column;
    const float* source = from.data + column * step;
    float* target = to + column;
    if (step == 1) {
      for (int64_t row = 0; row < rows; ++row) {
        // The next panel is packed next, and the hardware cannot follow so many rows.
        __builtin_prefetch(source + row * from.row_stride + stride, 0, 2);
        hn::StoreU(load_up_to(source + row * from.row_stride, count), floats,
                   target + row * stride);
      }
    } else if (from.row_stride == 1 && rows % 4 == 0) {
      pack_transposed(source, step, rows, count, target, stride);
    } else if (can_gather) {
      const auto inside = hn::FirstN(integers, count < lanes ? count : lanes);
      const auto offsets = hn::IfThenElseZero(
          inside, hn::Iota(integers, 0) * hn::Set(integers, static_cast<std::int32_t>(step)));
      for (int64_t row = 0; row < rows; ++row) {
        const Vector values = hn::GatherIndex(floats, source + row * from.row_stride, offsets);
        hn::StoreU(hn::IfThenElseZero(hn::RebindMask(floats, inside), values), floats,
                   target + row * stride);
      }
    } else {
      for (int64_t i = 0; i < rows * lanes; ++i) {
        const int64_t row = i / lanes;
        const int64_t lane = i % lanes;
        target[row * stride + lane] =
            lane < count ? source[row * from.row_stride + lane * step] : 0;
      }
    }
  }
}

template <DType Type>
void widen_line(const Stored<Type>* from, int64_t step, int64_t count, float* to) {
  for (int64_t done = 0; done < count; done += lanes) {
    if (step == 1) {
      hn::StoreU(widen_up_to<Type>(from + done, count - done), floats, to + done);
      continue;
    }
    Stored<Type> spaced[lanes] = {};
    for (int64_t i = 0; i < least(lanes, count - done); ++i) spaced[i] = from[(done + i) * step];
    hn::StoreU(widen_up_to<Type>(spaced), floats, to + done);
  }
}

inline void widen(const void* from, DType dtype, int64_t step, int64_t count, float* to) {
  with_float_type(dtype, [&](auto type) {
    widen_line<type>(static_cast<const Stored<type>*>(from), step, count, to);
  });
}

}  // namespace supple::HWY_NAMESPACE
