// The register-blocked product of some rows with one panel.
#pragma once

#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

inline constexpr int64_t panel_width = panel_width_of(Isa::SUPPLE_ISA);
inline constexpr int panel_vectors = panel_width / lanes;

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

/// `last` is the number of columns in a row's last vector.
template <int Rows, int Vectors>
HWY_INLINE void write_tile(const PanelProduct& job, Vector (&sums)[Rows][Vectors],
                           int64_t first_row, int64_t last) {
  const int64_t stride = job.c_stride;
  float* const c = job.c + first_row * stride;
  int64_t counts[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) counts[v] = v + 1 == Vectors ? last : lanes;
  if (job.accumulate) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      const int v = i % Vectors;
      sums[i / Vectors][v] += load_up_to(c + i / Vectors * stride + v * lanes, counts[v]);
    }
  }
  if (job.finish != nullptr) {
    const float* biases = job.finish->bias;
    const Clamp clamp(*job.finish);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector bias =
          biases != nullptr ? load_up_to(biases + v * lanes, counts[v]) : hn::Zero(floats);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) sums[row][v] = clamp(sums[row][v] + bias);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int v = i % Vectors;
    store_up_to(sums[i / Vectors][v], c + i / Vectors * stride + v * lanes, counts[v]);
  }
}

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
  constexpr int64_t whole_lines = (Vectors * lanes * 4 + cache_line - 1) / cache_line;
  const int64_t a_step = job.a.column_stride;
  const int64_t b_step = job.b_stride;
  const int64_t width = Vectors == panel_vectors ? panel_width : b_step;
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
        for (int64_t line = 0; line < whole_lines; ++line) {
          __builtin_prefetch(b + (k + steps_ahead) * width + line * cache_line / 4);
        }
        step(4 * k, k * width);
      }
      if constexpr (Lines > 0) prefetch.next += prefetch.step;
    }
  }
  for (; left > 0; --left, advance(4 * a_step, b_step)) step(0, 0);

  const int64_t last = job.columns - (Vectors - 1) * lanes;
  last >= lanes ? write_tile(job, sums, first_row, lanes) : write_tile(job, sums, first_row, last);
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

}  // namespace supple::HWY_NAMESPACE
