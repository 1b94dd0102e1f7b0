// Weights of 4 bits, with a scale for each block of terms. A word has eight terms: the first four
// in the low halves of its bytes, and the next four in the high halves. The left operand is i8.
#pragma once

#include "kernels/gemm/simd_blocks.h"

namespace supple::HWY_NAMESPACE {

inline constexpr int middle_code = 8;

#if HWY_ARCH_X86
/// For a CPU with no dot product. Codes of 4 bits are too small for `pmaddubsw` to saturate.
struct SmallBytes {
  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) { add_small_quads(sum, x, y); }
};
#else
using SmallBytes = BytesOneByOne;
#endif

template <class Instructions>
struct NibbleCodes {
  static constexpr int rows = tile_rows;
  static constexpr int quads = 2;
  static constexpr int added = 0;
  static constexpr int middle = middle_code;

  static HWY_INLINE Vector unpack(Vector words, int64_t quad) {
    const Integers both = as_integers(words);
    return as_bits((quad == 0 ? both : hn::ShiftRight<4>(both)) & hn::Set(integers, 0x0f0f0f0f));
  }
  static HWY_INLINE void add(Vector& sum, Vector codes, Vector left) {
    Instructions::add_quads(sum, codes, left);
  }
  static HWY_INLINE Integers total(Vector sum) { return as_integers(sum); }
};

#if HWY_ARCH_X86
/// With no dot product, the sums of a short block stay in 16 bits: 16 * 15 * 127 is below 2^15.
struct ShortNibbleSums : NibbleCodes<SmallBytes> {
  static constexpr int64_t max_block_terms = 32;

  static HWY_INLINE void add(Vector& sum, Vector codes, Vector left) {
    Vector pairs;
    asm volatile("vpmaddubsw %3, %2, %1\nvpaddw %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(codes.raw), "v"(left.raw));
  }
  static HWY_INLINE Integers total(Vector sum) {
    asm("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "vm"(as_bits(hn::Set(integers, 0x00010001)).raw));
    return as_integers(sum);
  }
};
#endif

inline void multiply_nibbles_without_dots(const BlockProduct& job) {
#if HWY_ARCH_X86
  if (job.b.block_terms <= ShortNibbleSums::max_block_terms)
    return multiply_blocks<ShortNibbleSums>(job);
#endif
  multiply_blocks<NibbleCodes<SmallBytes>>(job);
}

inline constexpr FormatKernels int4_kernels{
    .format = &int4_weights,
    .block_kernels = {{multiply_blocks<NibbleCodes<ByteInstructions>>,
                       ByteInstructions::dot_feature},
                      {multiply_nibbles_without_dots}},
    .dequantize = [](const ScaledPanel& panel, int64_t first, int64_t terms, float* to) {
      dequantize_words<8, middle_code>(panel, first, terms, to, [](Vector words, int term) {
        return hn::ShiftRightSame(as_integers(words), term % 4 * 8 + term / 4 * 4) &
               hn::Set(integers, 15);
      });
    }};

}  // namespace supple::HWY_NAMESPACE
