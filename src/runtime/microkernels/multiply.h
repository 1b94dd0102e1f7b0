// The register-blocked product of some rows with one panel, and the packing of panels.
#pragma once

#include "runtime/microkernels/microkernels.h"
#include "runtime/microkernels/vectors.h"

namespace supple::HWY_NAMESPACE {

/// A tile's sums fill three quarters of the registers: 6 x 4 of 32, or 6 x 2 of 16.
inline constexpr int tile_rows = 6;
inline constexpr int panel_vectors = lanes == 16 ? 4 : 2;
inline constexpr int64_t panel_width = panel_vectors * lanes;

/// The share of the next panel that one tile fetches: `step` bytes for each step of depth.
struct Prefetch {
  const char* next;
  int64_t step;
};

template <int Rows, int Vectors, int Lines>
HWY_NOINLINE void multiply_tile(const PanelProduct& job, int64_t first_row, Prefetch prefetch) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): these live in registers.
  Vector sums[Rows][Vectors];
  Vector b_row[Vectors];
  // NOLINTEND(modernize-avoid-c-arrays)
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(floats);

  const int64_t row_stride = job.a.row_stride;
  const int64_t a_step = job.a.column_stride;
  const int64_t b_step = job.b_stride;
  const float* a = job.a.data + first_row * row_stride;
  const float* b = job.b;
#pragma GCC unroll 2
  for (int64_t left = job.depth; left > 0; --left, a += a_step, b += b_step) {
#pragma GCC unroll 4
    for (int line = 0; line < Lines; ++line) __builtin_prefetch(prefetch.next + 64L * line, 0, 2);
    if constexpr (Lines > 0) prefetch.next += prefetch.step;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) b_row[v] = hn::LoadU(floats, b + v * lanes);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Vector factor = hn::Set(floats, a[row * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::MulAdd(factor, b_row[v], sums[row][v]);
    }
  }

  const int64_t c_stride = job.c_stride;
  const int64_t last = job.columns - (Vectors - 1) * lanes;
  const bool accumulate = job.accumulate;
  float* c = job.c + first_row * c_stride;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int v = i % Vectors;
    const int64_t count = v + 1 == Vectors ? last : lanes;
    float* to = c + i / Vectors * c_stride + v * lanes;
    const Vector sum = sums[i / Vectors][v];
    store_up_to(accumulate ? sum + load_up_to(to, count) : sum, to, count);
  }
}

template <int Vectors, int Lines, int Rows = tile_rows>
HWY_INLINE void multiply_rows(const PanelProduct& job, int64_t first, int64_t rows,
                              Prefetch prefetch) {
  if (rows == Rows) {
    multiply_tile<Rows, Vectors, Lines>(job, first, prefetch);
  } else if constexpr (Rows > 1) {
    multiply_rows<Vectors, Lines, Rows - 1>(job, first, rows, prefetch);
  }
}

/// Cuts the rows into tiles of nearly equal height, which share the prefetching equally.
template <int Vectors, int Lines>
void multiply_tiles(const PanelProduct& job, int64_t tiles, int64_t prefetch_step) {
  Prefetch prefetch{reinterpret_cast<const char*>(job.next_b), prefetch_step};
  const int64_t height = job.rows / tiles;
  const int64_t taller = job.rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = tile < taller ? height + 1 : height;
    multiply_rows<Vectors, Lines>(job, row, rows, prefetch);
    row += rows;
    if constexpr (Lines > 0) prefetch.next += prefetch.step * job.depth;
  }
}

template <int Vectors = panel_vectors>
void multiply(const PanelProduct& job) {
  if constexpr (Vectors > 1) {
    if (job.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(job);
  }
  const int64_t tiles = (job.rows + tile_rows - 1) / tile_rows;
  if constexpr (Vectors == panel_vectors) {
    if (job.next_b != nullptr) {
      const int64_t step = (panel_width * 4 + tiles - 1) / tiles;
      if constexpr (panel_width > 16) {
        if (step > 128) return multiply_tiles<Vectors, 4>(job, tiles, step);
        if (step > 64) return multiply_tiles<Vectors, 2>(job, tiles, step);
      }
      return multiply_tiles<Vectors, 1>(job, tiles, step);
    }
  }
  multiply_tiles<Vectors, 0>(job, tiles, 0);
}

inline void pack(MatrixView<float> from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  const int64_t step = from.column_stride;
  const bool can_gather = step > -(1 << 24) && step < (1 << 24);  // Offsets have 32 bits.
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = columns - column;
    const float* source = from.data + column * step;
    float* target = to + column;
    if (step == 1) {
      for (int64_t row = 0; row < rows; ++row) {
        hn::StoreU(load_up_to(source + row * from.row_stride, count), floats,
                   target + row * stride);
      }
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

}  // namespace supple::HWY_NAMESPACE
