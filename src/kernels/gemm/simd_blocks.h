// The product of i8 rows with one panel of codes, where both have a scale for each block of terms.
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

/// Each block is summed exactly in registers, and then scaled and added to sums in memory.
template <class Codes, int Rows, bool HasZeros>
HWY_NOINLINE void multiply_block_tile(const BlockProduct& job, int64_t first_row) {
  constexpr int64_t words_ahead = 16;
  constexpr int64_t step_words = 2 / Codes::quads;
  alignas(cache_line) float totals[Rows][panel_width] = {};
  asm volatile("" ::"r"(totals) : "memory");  // Leaves the registers to the integers.
  const int64_t block_steps = job.b.block_terms / 8;
  int64_t row_bytes = job.blocks * job.b.block_terms;
  const char* upper = reinterpret_cast<const char*>(job.a) + first_row * row_bytes;
  const char* lower = upper + 3 * row_bytes;
  const auto* words = static_cast<const float*>(job.b.codes);
  for (int64_t block = 0; block < job.blocks; ++block) {
    Vector sums[Rows][panel_vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * panel_vectors; ++i)
      sums[i / panel_vectors][i % panel_vectors] = hn::Zero(floats);
    int64_t left = block_steps;
    do {
#pragma GCC unroll 8
      for (int64_t line = 0; line < step_words * panel_width * 4; line += cache_line)
        __builtin_prefetch(words + words_ahead * panel_width + line / 4);
#pragma GCC unroll 2
      for (int64_t half = 0; half < 2; ++half) {
        const float* line = words + half / Codes::quads * panel_width;
        Vector codes[panel_vectors];
#pragma GCC unroll 4
        for (int v = 0; v < panel_vectors; ++v)
          codes[v] = Codes::unpack(hn::LoadU(floats, line + v * lanes), half % Codes::quads);
        pin(words);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          pin(row_bytes);
          float word = 0;
          __builtin_memcpy(&word, (row < 3 ? upper : lower) + row % 3 * row_bytes + 4 * half, 4);
          const Vector factor = hn::Set(floats, word);
#pragma GCC unroll 4
          for (int v = 0; v < panel_vectors; ++v) Codes::add(sums[row][v], codes[v], factor);
        }
      }
      words += step_words * panel_width;
      upper += 8;
      lower += 8;
    } while (--left > 0);

    prefetch_scales(job.b, block);
    Vector scales[panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v)
      scales[v] = scales_at(job.b, block * panel_width + v * lanes);
    int64_t place = first_row * job.blocks + block;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row, place += job.blocks) {
      constexpr float offset_code = HasZeros ? 1 : Codes::added + Codes::middle;
      const Vector a_scale = hn::Set(floats, job.a_scales[place]);
      const Vector a_sum = hn::Set(floats, job.a_sums[place] * offset_code);
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
        Vector offset = a_sum, sum = sums[row][v];
        take_in_turn(sum);
        if constexpr (HasZeros) {
          const Vector zero =
              widen_up_to<DType::f16>(job.b.zeros + block * panel_width + v * lanes);
          offset *= Codes::added == 0 ? zero : zero + hn::Set(floats, float{Codes::added});
        }
        float* total = &totals[row][v * lanes];
        const Vector term = hn::MulSub(hn::ConvertTo(floats, Codes::total(sum)), a_scale, offset);
        hn::Store(hn::MulAdd(term, scales[v], hn::Load(floats, total)), floats, total);
      }
    }
  }
  for (int row = 0; row < Rows; ++row) {
    for (int64_t column = 0; column < job.columns; column += lanes) {
      store_up_to(hn::Load(floats, &totals[row][column]),
                  job.c + (first_row + row) * job.c_stride + column, job.columns - column);
    }
  }
}

template <class Codes, int Rows = Codes::rows>
HWY_INLINE void multiply_block_rows(const BlockProduct& job, int64_t first, int64_t rows) {
  if (rows == Rows) {
    job.b.zeros == nullptr ? multiply_block_tile<Codes, Rows, false>(job, first)
                           : multiply_block_tile<Codes, Rows, true>(job, first);
  } else if constexpr (Rows > 1) {
    multiply_block_rows<Codes, Rows - 1>(job, first, rows);
  }
}

template <class Codes>
void multiply_blocks(const BlockProduct& job) {
  for (int64_t row = 0, tiles = (job.rows + Codes::rows - 1) / Codes::rows; tiles > 0; --tiles) {
    const int64_t rows = quotient(job.rows - row + tiles - 1, tiles);
    multiply_block_rows<Codes>(job, row, rows);
    row += rows;
  }
}

}  // namespace supple::HWY_NAMESPACE
