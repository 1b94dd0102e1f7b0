// The product of some rows with one panel, in AMX's tile registers.
//
// A tile has up to 16 rows of 16 words. Tiles 0 to 3 hold a square of sums, 4 and 5 the left
// operand's words for its two bands of rows, and 6 and 7 the panel's for its two bands of columns.
#pragma once

#include "kernels/gemm/simd_multiply.h"

namespace supple::HWY_NAMESPACE {

inline constexpr int64_t tile_side = 16;

/// As `ldtilecfg` reads it.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

/// GCC 12's intrinsics do not tell the optimiser which memory they touch, so these are assembly.
struct TileInstructions {
#if HWY_ARCH_X86
  static HWY_INLINE void configure(const TileShapes& shapes) {
    asm volatile("ldtilecfg %0" ::"m"(shapes) : "memory");
  }

  static HWY_INLINE void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static HWY_INLINE void clear() {
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }

  template <int Tile>
  static HWY_INLINE void load(const void* from, int64_t row_bytes) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0" ::"i"(Tile), "r"(from), "r"(row_bytes) : "memory");
  }

  template <int Tile>
  static HWY_INLINE void store(void* to, int64_t row_bytes) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)" ::"i"(Tile), "r"(to), "r"(row_bytes) : "memory");
  }
#endif
};

/// The sums of one or two bands of rows, from `a[0]` and `a[1]`, with as many bands of columns.
struct TileSquare {
  float sums[2 * tile_side][2 * tile_side];
  const char* a[2];
  const char* b;
  int64_t steps;  ///< Each takes a tile's side of words.
};

template <class Instructions, bool IsTall, bool IsWide>
HWY_INLINE void sum_square(const PanelProduct& job, TileSquare& square, Prefetch& prefetch) {
  const int64_t b_bytes = job.b_stride * 4;
  Instructions::template clear<0>();
  if constexpr (IsWide) Instructions::template clear<1>();
  if constexpr (IsTall) Instructions::template clear<2>();
  if constexpr (IsTall && IsWide) Instructions::template clear<3>();
  for (int64_t step = 0; step < square.steps; ++step) {
    const char* b = square.b + step * tile_side * b_bytes;
    Instructions::template load<4>(square.a[0] + step * tile_side * 4, job.a_row_bytes);
    Instructions::template load<6>(b, b_bytes);
    Instructions::template add_tiles<0, 4, 6>();
    if constexpr (IsWide) {
      Instructions::template load<7>(b + tile_side * 4, b_bytes);
      Instructions::template add_tiles<1, 4, 7>();
    }
    if constexpr (IsTall) {
      Instructions::template load<5>(square.a[1] + step * tile_side * 4, job.a_row_bytes);
      Instructions::template add_tiles<2, 5, 6>();
      if constexpr (IsWide) Instructions::template add_tiles<3, 5, 7>();
    }
    for (int64_t done = 0; done < prefetch.step; done += cache_line, prefetch.next += cache_line)
      __builtin_prefetch(prefetch.next, 0, 2);
  }
  constexpr int64_t stride = sizeof square.sums[0];
  Instructions::template store<0>(&square.sums[0][0], stride);
  if constexpr (IsWide) Instructions::template store<1>(&square.sums[0][tile_side], stride);
  if constexpr (IsTall) Instructions::template store<2>(&square.sums[tile_side][0], stride);
  if constexpr (IsTall && IsWide)
    Instructions::template store<3>(&square.sums[tile_side][tile_side], stride);
}

/// Moves the sums of the rows from `begin` to `end` to their place, as `write_tile` does.
template <class Arithmetic>
HWY_INLINE void write_band(const PanelProduct& job, const float* sums, int64_t begin, int64_t end,
                           int64_t first_column) {
  const int64_t last_column = least(job.columns, first_column + 2 * tile_side);
  for (int64_t column = first_column; column < last_column; column += lanes, sums += lanes) {
    const int64_t count = last_column - column;
    const bool has_bias = job.finish != nullptr && job.finish->bias != nullptr;
    const Vector bias = has_bias ? load_up_to(job.finish->bias + column, count) : hn::Zero(floats);
    for (int64_t row = begin; row < end; ++row) {
      float* c = job.c + row * job.c_stride + column;
      Vector sum = hn::LoadU(floats, sums + (row - begin) * 2 * tile_side);
      if (job.accumulate) sum = Arithmetic::combine(sum, load_up_to(c, count));
      if (job.finish != nullptr) sum = Clamp(*job.finish)(sum + bias);
      store_up_to(sum, c, count);
    }
  }
}

/// The depth is a whole number of tiles, `steps`.
template <class Instructions, class Arithmetic>
void multiply_squares(const PanelProduct& job, int64_t steps) {
  // All bands have one height. The last is moved up to end with the rows, and so repeats a few.
  const int64_t bands = (job.rows + tile_side - 1) / tile_side;
  const int64_t height = (job.rows + bands - 1) / bands;
  TileShapes shapes;
  for (int tile = 0; tile < 8; ++tile) {
    shapes.row_bytes[tile] = tile_side * 4;
    shapes.rows[tile] = static_cast<std::uint8_t>(tile < 6 ? height : tile_side);
  }
  Instructions::configure(shapes);
  const int64_t squares = (bands + 1) / 2 * ((job.columns + 2 * tile_side - 1) / (2 * tile_side));
  Prefetch prefetch{static_cast<const char*>(job.next_b),
                    job.next_b != nullptr ? tile_side * job.b_stride * 4 / squares : 0};
  alignas(cache_line) TileSquare square;
  square.steps = steps;
  for (int64_t row = 0; row < job.rows; row += 2 * height) {
    const int64_t tops[2] = {least(row, job.rows - height), least(row + height, job.rows - height)};
    const bool is_tall = row + height < job.rows;
    for (int band = 0; band < 2; ++band)
      square.a[band] = static_cast<const char*>(job.a) + tops[band] * job.a_row_bytes;
    for (int64_t column = 0; column < job.columns; column += 2 * tile_side) {
      square.b = static_cast<const char*>(job.b) + column * 4;
      if (column + tile_side < job.columns) {
        is_tall ? sum_square<Instructions, true, true>(job, square, prefetch)
                : sum_square<Instructions, false, true>(job, square, prefetch);
      } else {
        is_tall ? sum_square<Instructions, true, false>(job, square, prefetch)
                : sum_square<Instructions, false, false>(job, square, prefetch);
      }
      for (int band = 0; band < (is_tall ? 2 : 1); ++band) {
        const int64_t begin = row + band * height;
        write_band<Arithmetic>(job, square.sums[band * tile_side + begin - tops[band]], begin,
                               tops[band] + height, column);
      }
    }
  }
  Instructions::release();
}

/// The terms that fill no tile go to vector registers, with `Arithmetic`.
template <class Instructions, class Arithmetic>
void multiply_by_tiles(const PanelProduct& job) {
  const int64_t steps = job.depth / Arithmetic::word_terms / tile_side;
  PanelProduct rest = job;
  rest.depth -= steps * tile_side * Arithmetic::word_terms;
  if (steps > 0) {
    PanelProduct whole = job;
    if (rest.depth > 0) whole.finish = nullptr;
    multiply_squares<Instructions, Arithmetic>(whole, steps);
    if (rest.depth == 0) return;
    rest.a = static_cast<const char*>(job.a) + steps * tile_side * 4;
    rest.b = static_cast<const char*>(job.b) + steps * tile_side * job.b_stride * 4;
    rest.accumulate = true;
    rest.next_b = nullptr;
  }
  multiply<Arithmetic>(rest);
}

}  // namespace supple::HWY_NAMESPACE
