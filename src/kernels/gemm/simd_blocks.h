// The product of i8 rows with panels of codes, where both have a scale for each block of terms.
//
// A format says how to take one word of each column of the panel:
//
//   rows                     the most that a tile has
//   quads                    how many times four terms a word has
//   unpack(words, quad)      four of them, as bytes
//   added, middle            what that adds to each code, and the zero point if none is given
//   add(sum, codes, left)    adds their products with four bytes of the left operand
//   total(sum)               what `add` has made of a block, as i32
#pragma once

#include "kernels/gemm/simd_bytes.h"

namespace supple::HWY_NAMESPACE {

/// Keeps the optimiser from starting on `sum` before the work above is done. It would otherwise
/// start on all sums at once, run out of registers, and keep the sums in memory throughout.
HWY_INLINE void take_in_turn(Vector& sum) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sum.raw)::"memory");
#else
  asm volatile("" : "+w"(sum.raw)::"memory");
#endif
}

/// The words of a panel are fetched this many bytes before they are used, which hides the latency
/// of memory. The next panel follows this one, so the fetching runs on into it.
inline constexpr int64_t block_bytes_ahead = 3072;
/// The usual block. Its steps are written out, so no sum has to outlive a turn of a loop.
inline constexpr int64_t usual_block_terms = 32;

/// Where a tile is in its operands. Two pointers reach six rows with the scaled addressing of x86.
struct BlockCursor {
  const char* upper;
  const char* lower;
  int64_t row_bytes;
  const float* words;
};

/// Adds the products of the next eight terms.
template <class Codes, int Rows>
HWY_INLINE void add_eight_terms(Vector (&sums)[Rows][panel_vectors], BlockCursor& at) {
  constexpr int64_t step_words = 2 / Codes::quads * panel_width;
#pragma GCC unroll 8
  for (int64_t line = 0; line < step_words * 4; line += cache_line)
    __builtin_prefetch(at.words + (block_bytes_ahead + line) / 4);
#pragma GCC unroll 2
  for (int64_t half = 0; half < 2; ++half) {
    const float* line = at.words + half / Codes::quads * panel_width;
    Vector codes[panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v)
      codes[v] = Codes::unpack(hn::LoadU(floats, line + v * lanes), half % Codes::quads);
    pin(at.words);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      pin(at.row_bytes);
      float word = 0;
      __builtin_memcpy(&word, (row < 3 ? at.upper : at.lower) + row % 3 * at.row_bytes + 4 * half,
                       4);
      const Vector factor = hn::Set(floats, word);
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) Codes::add(sums[row][v], codes[v], factor);
    }
  }
  at.words += step_words;
  at.upper += 8;
  at.lower += 8;
}

enum class BlockForm : std::uint8_t { usual, any_length, with_zeros };

/// Each block is summed exactly in registers, and then scaled and added to sums in memory.
template <class Codes, int Rows, BlockForm Form>
HWY_NOINLINE void multiply_block_tile(const BlockProduct& job, const ScaledPanel& weights,
                                      int64_t first_row, int64_t first_column) {
  constexpr float offset_code = Form == BlockForm::with_zeros ? 1 : Codes::added + Codes::middle;
  alignas(cache_line) float totals[Rows][panel_width];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * panel_vectors; ++i)
    hn::Store(hn::Zero(floats), floats, &totals[i / panel_vectors][i % panel_vectors * lanes]);
  // This leaves the registers to the integers.
  if constexpr (Rows > 1) asm volatile("" ::"r"(totals) : "memory");
  const ScaledPanel b = weights;
  const int64_t blocks = job.blocks;
  const int64_t row_bytes = blocks * b.block_terms;
  const char* const a = reinterpret_cast<const char*>(job.a) + first_row * row_bytes;
  BlockCursor at{a, a + 3 * row_bytes, row_bytes, static_cast<const float*>(b.codes)};
  const float* const a_scales = job.a_scales + first_row * blocks;
  const float* const a_sums = job.a_sums + first_row * blocks;
  for (int64_t block = 0; block < blocks; ++block) {
    Vector sums[Rows][panel_vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * panel_vectors; ++i)
      sums[i / panel_vectors][i % panel_vectors] = hn::Zero(floats);
    if constexpr (Form == BlockForm::usual) {
#pragma GCC unroll 4
      for (int step = 0; step < usual_block_terms / 8; ++step) add_eight_terms<Codes>(sums, at);
    } else {
      int64_t left = b.block_terms / 8;
      do add_eight_terms<Codes>(sums, at);
      while (--left > 0);
    }

    pin(block);
    prefetch_scales(b, block);
    Vector scales[panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v)
      scales[v] = scales_at(b, block * panel_width + v * lanes);
    int64_t place = block;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row, place += blocks) {
      pin(place);
      const Vector a_scale = hn::Set(floats, a_scales[place]);
      Vector a_sum = hn::Zero(floats);
      if constexpr (offset_code != 0) {
        a_sum = hn::Set(floats, a_sums[place]);
        take_in_turn(a_sum);
        a_sum *= hn::Set(floats, offset_code);
      }
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
        Vector offset = a_sum, sum = sums[row][v];
        take_in_turn(sum);
        if constexpr (Form == BlockForm::with_zeros) {
          const Vector zero = widen_up_to<DType::f16>(b.zeros + block * panel_width + v * lanes);
          offset *= Codes::added == 0 ? zero : zero + hn::Set(floats, float{Codes::added});
        }
        float* total = &totals[row][v * lanes];
        const Vector term = hn::MulSub(hn::ConvertTo(floats, Codes::total(sum)), a_scale, offset);
        hn::Store(hn::MulAdd(term, scales[v], hn::Load(floats, total)), floats, total);
      }
    }
  }
  const int64_t columns = job.columns - first_column;
  float* const c = job.c + first_row * job.c_stride + first_column;
  const int64_t stride = job.c_stride;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    const int64_t row = i / panel_vectors, column = i % panel_vectors * lanes;
    if (column < columns)
      store_up_to(hn::Load(floats, &totals[row][column]), c + row * stride + column,
                  columns - column);
  }
}

template <class Codes, BlockForm Form, int Rows = Codes::rows>
HWY_INLINE void multiply_block_rows(const BlockProduct& job, const ScaledPanel& panel, int64_t row,
                                    int64_t rows, int64_t column) {
  if (rows == Rows) {
    multiply_block_tile<Codes, Rows, Form>(job, panel, row, column);
  } else if constexpr (Rows > 1) {
    multiply_block_rows<Codes, Form, Rows - 1>(job, panel, row, rows, column);
  }
}

/// Cuts the rows into tiles of nearly equal height.
template <class Codes, BlockForm Form>
void multiply_block_panels(const BlockProduct& job) {
  const int64_t tiles = (job.rows + Codes::rows - 1) / Codes::rows;
  const int64_t height = quotient(job.rows, tiles);
  const int64_t taller = job.rows - height * tiles;
  const int64_t cells = job.blocks * panel_width;
  ScaledPanel panel = job.b;
  for (int64_t column = 0; column < job.columns; column += panel_width) {
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = tile < taller ? height + 1 : height;
      multiply_block_rows<Codes, Form>(job, panel, row, rows, column);
      row += rows;
    }
    panel.codes = static_cast<const char*>(panel.codes) + cells * panel.block_terms / Codes::quads;
    panel.scales = static_cast<const char*>(panel.scales) + cells * (panel.has_half_scales ? 2 : 4);
    if (panel.zeros != nullptr) panel.zeros += cells;
  }
}

template <class Codes>
void multiply_blocks(const BlockProduct& job) {
  if (job.b.zeros != nullptr) return multiply_block_panels<Codes, BlockForm::with_zeros>(job);
  job.b.block_terms == usual_block_terms ? multiply_block_panels<Codes, BlockForm::usual>(job)
                                         : multiply_block_panels<Codes, BlockForm::any_length>(job);
}

}  // namespace supple::HWY_NAMESPACE
