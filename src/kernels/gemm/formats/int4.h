// Weights of 4 bits, with a scale for each block of terms. A word has eight terms: the first four
// in the low halves of its bytes, and the next four in the high halves. The left operand is i8.
#pragma once

#include "kernels/gemm/simd_bytes.h"

namespace supple::HWY_NAMESPACE {

inline constexpr int middle_code = 8;

#if HWY_ARCH_X86
/// For a CPU with no dot product. Codes of 4 bits are too small for `pmaddubsw` to saturate.
struct SmallBytes {
  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    Vector pairs;
    asm volatile("vpmaddubsw %3, %2, %1\nvpmaddwd %4, %1, %1\nvpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(x.raw), "v"(y.raw), "vm"(as_bits(hn::Set(integers, 0x00010001)).raw));
  }
};
#else
using SmallBytes = BytesOneByOne;
#endif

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
template <class Instructions, int Rows, bool HasZeros>
HWY_NOINLINE void multiply_block_tile(const BlockProduct& job, int64_t first_row) {
  constexpr int64_t words_ahead = 32;
  alignas(cache_line) float totals[Rows][panel_width] = {};
  asm volatile("" ::"r"(totals) : "memory");  // Leaves the registers to the integers.
  const int64_t block_words = job.b.block_terms / 8;
  int64_t row_bytes = job.blocks * job.b.block_terms;
  const char* upper = reinterpret_cast<const char*>(job.a) + first_row * row_bytes;
  const char* lower = upper + 3 * row_bytes;
  const auto* words = static_cast<const float*>(job.b.codes);
  for (int64_t block = 0; block < job.blocks; ++block) {
    Vector sums[Rows][panel_vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * panel_vectors; ++i)
      sums[i / panel_vectors][i % panel_vectors] = hn::Zero(floats);
    int64_t left = block_words;
    do {
#pragma GCC unroll 4
      for (int64_t line = 0; line < panel_width * 4; line += cache_line)
        __builtin_prefetch(words + words_ahead * panel_width + line / 4);
#pragma GCC unroll 2
      for (int64_t half = 0; half < 2; ++half) {
        Vector codes[panel_vectors];
#pragma GCC unroll 4
        for (int v = 0; v < panel_vectors; ++v) {
          const Integers both = as_integers(hn::LoadU(floats, words + v * lanes));
          codes[v] =
              as_bits((half == 0 ? both : hn::ShiftRight<4>(both)) & hn::Set(integers, 0x0f0f0f0f));
        }
        pin(words);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          pin(row_bytes);
          float word = 0;
          __builtin_memcpy(&word, (row < 3 ? upper : lower) + row % 3 * row_bytes + 4 * half, 4);
          const Vector factor = hn::Set(floats, word);
#pragma GCC unroll 4
          for (int v = 0; v < panel_vectors; ++v)
            Instructions::add_quads(sums[row][v], codes[v], factor);
        }
      }
      words += panel_width;
      upper += 8;
      lower += 8;
    } while (--left > 0);

    const float* scales = job.b.scales + block * panel_width;
    int64_t place = first_row * job.blocks + block;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row, place += job.blocks) {
      const Vector a_scale = hn::Set(floats, job.a_scales[place]);
      const Vector a_sum = hn::Set(floats, job.a_sums[place] * (HasZeros ? 1 : middle_code));
#pragma GCC unroll 4
      for (int v = 0; v < panel_vectors; ++v) {
        Vector offset = a_sum, sum = sums[row][v];
        take_in_turn(sum);
        if constexpr (HasZeros)
          offset *= widen_up_to<DType::f16>(job.b.zeros + block * panel_width + v * lanes);
        float* total = &totals[row][v * lanes];
        const Vector term = hn::MulSub(hn::ConvertTo(floats, as_integers(sum)), a_scale, offset);
        hn::Store(hn::MulAdd(term, hn::LoadU(floats, scales + v * lanes), hn::Load(floats, total)),
                  floats, total);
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

template <class Instructions, int Rows = tile_rows>
HWY_INLINE void multiply_block_rows(const BlockProduct& job, int64_t first, int64_t rows) {
  if (rows == Rows) {
    job.b.zeros == nullptr ? multiply_block_tile<Instructions, Rows, false>(job, first)
                           : multiply_block_tile<Instructions, Rows, true>(job, first);
  } else if constexpr (Rows > 1) {
    multiply_block_rows<Instructions, Rows - 1>(job, first, rows);
  }
}

template <class Instructions>
void multiply_blocks(const BlockProduct& job) {
  for (int64_t row = 0, tiles = (job.rows + tile_rows - 1) / tile_rows; tiles > 0; --tiles) {
    const int64_t rows = quotient(job.rows - row + tiles - 1, tiles);
    multiply_block_rows<Instructions>(job, row, rows);
    row += rows;
  }
}

inline constexpr FormatKernels int4_kernels{
    .format = &int4_weights,
    .block_kernels = {{multiply_blocks<ByteInstructions>, ByteInstructions::dot_feature},
                      {multiply_blocks<SmallBytes>}},
    .dequantize = [](const ScaledPanel& panel, int64_t first, int64_t terms, float* to) {
      dequantize_words<8, middle_code>(panel, first, terms, to, [](Vector words, int term) {
        return hn::ShiftRightSame(as_integers(words), term % 4 * 8 + term / 4 * 4) &
               hn::Set(integers, 15);
      });
    }};

}  // namespace supple::HWY_NAMESPACE
