// The register-blocked product of some rows with one panel, and the packing of panels.
#pragma once

#include "runtime/microkernels/microkernels.h"
#include "runtime/microkernels/vectors.h"

namespace supple::HWY_NAMESPACE {

/// A tile's sums fill three quarters of the registers: 6 x 4 of 32, or 6 x 2 of 16.
inline constexpr int tile_rows = 6;
inline constexpr int panel_vectors = lanes == 16 ? 4 : 2;
inline constexpr int64_t panel_width = panel_vectors * lanes;

/// The steps of depth in one turn of the main loop.
inline constexpr int unrolled = 4;
inline constexpr int64_t steps_ahead = 6;
inline constexpr int64_t cache_line = 64;
inline constexpr int lines_per_turn = unrolled * panel_width * sizeof(float) / cache_line;

/// The share of the next panel that one tile fetches: `step` bytes in each turn.
struct Prefetch {
  const char* next;
  int64_t step;
};

/// `Lines` is how many cache lines it prefetches in each turn.
template <int Rows, int Vectors, int Lines>
HWY_NOINLINE void multiply_tile(const PanelProduct& job, int64_t first_row, Prefetch prefetch) {
  Vector sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(floats);

  // Two pointers reach all six rows with the scaled addressing that x86 has.
  int64_t row_bytes = job.a.row_stride * 4;
  const char* upper = reinterpret_cast<const char*>(job.a.data) + first_row * row_bytes;
  const char* lower = upper + 3 * row_bytes;
  const float* b = job.b;
  const auto step = [&](int64_t a_bytes, int64_t b_offset) __attribute__((always_inline)) {
    Vector b_row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) b_row[v] = hn::LoadU(floats, b + b_offset + v * lanes);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      pin(row_bytes);
      const char* a = (row < 3 ? upper : lower) + row % 3 * row_bytes + a_bytes;
      const Vector factor = hn::Set(floats, *reinterpret_cast<const float*>(a));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) add_product(sums[row][v], factor, b_row[v]);
    }
  };
  const auto advance = [&](int64_t a_bytes, int64_t b_floats) __attribute__((always_inline)) {
    upper += a_bytes;
    lower += a_bytes;
    b += b_floats;
    pin(upper);
    pin(lower);
  };

  // With constant strides the loop has almost no other instructions to compete with its FMAs.
  constexpr int64_t width = Vectors * lanes;
  const int64_t a_step = job.a.column_stride;
  const int64_t b_step = job.b_stride;
  int64_t left = job.depth;
  if (a_step == 1 && b_step == width) {
    for (; left >= unrolled; left -= unrolled, advance(4L * unrolled, unrolled * width)) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < unrolled; ++k) {
#pragma GCC unroll 4
        for (int64_t line = k; line < Lines; line += unrolled) {
          __builtin_prefetch(prefetch.next + line * cache_line, 0, 2);
        }
        // The panel is in the level-2 cache, from which the hardware alone fetches it too late.
#pragma GCC unroll 4
        for (int64_t line = 0; line < width * 4 / cache_line; ++line) {
          __builtin_prefetch(b + (k + steps_ahead) * width + line * cache_line / 4);
        }
        step(4 * k, k * width);
      }
      if constexpr (Lines > 0) prefetch.next += prefetch.step;
    }
  }
  for (; left > 0; --left, advance(4 * a_step, b_step)) step(0, 0);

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

/// A 64-bit division takes as long as a small tile does, on older CPUs.
HWY_INLINE int64_t quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
}

/// Cuts the rows into tiles of nearly equal height, which share the prefetching equally.
template <int Vectors, int Lines>
void multiply_tiles(const PanelProduct& job, int64_t tiles) {
  if constexpr (Lines > 1) {
    if (Lines / 2 * tiles >= lines_per_turn) return multiply_tiles<Vectors, Lines / 2>(job, tiles);
  }
  Prefetch prefetch{reinterpret_cast<const char*>(job.next_b),
                    Lines > 0 ? quotient(lines_per_turn * cache_line + tiles - 1, tiles) : 0};
  const int64_t height = quotient(job.rows, tiles);
  const int64_t taller = job.rows - height * tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = tile < taller ? height + 1 : height;
    multiply_rows<Vectors, Lines>(job, row, rows, prefetch);
    row += rows;
    if constexpr (Lines > 0) prefetch.next += prefetch.step * (job.depth / unrolled);
  }
}

template <int Vectors = panel_vectors>
void multiply(const PanelProduct& job) {
  if constexpr (Vectors > 1) {
    if (job.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(job);
  }
  const int64_t tiles = (job.rows + tile_rows - 1) / tile_rows;
  if constexpr (Vectors == panel_vectors) {
    if (job.next_b != nullptr) return multiply_tiles<Vectors, lines_per_turn>(job, tiles);
  }
  multiply_tiles<Vectors, 0>(job, tiles);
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
