// What the integer weight formats share: sums of four products of bytes in each lane.
//
// A `Vector` holds their bits, as it does the floats of the other formats.
#pragma once

#include "kernels/gemm/simd_tiles.h"

namespace supple::HWY_NAMESPACE {

using Integers = hn::Vec<hn::ScalableTag<std::int32_t>>;

HWY_INLINE Integers as_integers(Vector bits) { return hn::BitCast(integers, bits); }
HWY_INLINE Vector as_bits(auto any) { return hn::BitCast(floats, any); }

/// Byte `position` of each lane, with its sign.
HWY_INLINE Integers signed_byte(Vector words, int position) {
  return hn::ShiftRight<24>(hn::ShiftLeftSame(as_integers(words), 24 - 8 * position));
}

HWY_INLINE Integers unsigned_byte(Vector words, int position) {
  return hn::ShiftRightSame(as_integers(words), 8 * position) & hn::Set(integers, 0xff);
}

/// Each `add_quads` multiplies the unsigned bytes of `x` with the signed bytes of `y`. Tests put a
/// model in the place of these.
struct ByteInstructions : TileInstructions {
#if HWY_TARGET <= HWY_AVX3
  static constexpr CpuFeatures dot_feature = feature::avx512_vnni;

  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
  }

  template <int Sums, int Left, int Right>
  static HWY_INLINE void add_tiles() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
  }
#elif HWY_ARCH_X86
  static constexpr CpuFeatures dot_feature = feature::avx_vnni;

  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(y.raw));
  }
#else
  static constexpr CpuFeatures dot_feature = feature::neon_dot;

  /// Here the bytes of `x` are signed too.
  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    asm volatile(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(x.raw), "w"(y.raw));
  }
#endif
};

#if HWY_ARCH_X86
/// Adds the two products of 16-bit integers in each lane.
HWY_INLINE void add_short_pairs(Vector& sum, Vector x, Vector y) {
  Vector pairs;
  asm volatile("vpmaddwd %3, %2, %1\nvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(x.raw), "v"(y.raw));
}

/// `add_quads` for bytes so small that no sum of two products leaves 16 bits.
HWY_INLINE void add_small_quads(Vector& sum, Vector x, Vector y) {
  Vector pairs;
  asm volatile("vpmaddubsw %3, %2, %1\nvpmaddwd %4, %1, %1\nvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(x.raw), "v"(y.raw), "vm"(as_bits(hn::Set(integers, 0x00010001)).raw));
}
#else
/// For a CPU with no dot product.
struct BytesOneByOne {
  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    for (int i = 0; i < 4; ++i)
      sum = as_bits(as_integers(sum) + unsigned_byte(x, i) * signed_byte(y, i));
  }
};
#endif

HWY_INLINE Vector scales_at(const ScaledPanel& panel, int64_t place) {
  return panel.has_half_scales
             ? widen_up_to<DType::f16>(static_cast<const std::uint16_t*>(panel.scales) + place)
             : hn::LoadU(floats, static_cast<const float*>(panel.scales) + place);
}

/// Fetches those of a later block.
HWY_INLINE void prefetch_scales(const ScaledPanel& panel, int64_t block) {
  constexpr int64_t blocks_ahead = 6;
  const int64_t bytes = panel_width * (panel.has_half_scales ? 2 : 4);
  for (int64_t line = 0; line < bytes; line += cache_line)
    __builtin_prefetch(static_cast<const char*>(panel.scales) + (block + blocks_ahead) * bytes +
                       line);
}

/// `FormatKernels::dequantize`. `code_of(words, term)` picks one term of each word.
template <int WordTerms, int Middle>
HWY_INLINE void dequantize_words(const ScaledPanel& panel, int64_t first, int64_t terms, float* to,
                                 auto code_of) {
  for (int64_t term = 0; term < terms; term += WordTerms) {
    const int64_t line = quotient(first + term, panel.block_terms) * panel_width;
    const auto* words =
        static_cast<const float*>(panel.codes) + (first + term) / WordTerms * panel_width;
    for (int64_t column = 0; column < panel_width; column += lanes) {
      const Vector codes = hn::LoadU(floats, words + column);
      const Vector scale = scales_at(panel, line + column);
      const Vector zero = panel.zeros != nullptr
                              ? widen_up_to<DType::f16>(panel.zeros + line + column)
                              : hn::Set(floats, float{Middle});
#pragma GCC unroll 8
      for (int i = 0; i < WordTerms; ++i) {
        hn::StoreU((hn::ConvertTo(floats, code_of(codes, i)) - zero) * scale, floats,
                   to + (term + i) * panel_width + column);
      }
    }
  }
}

}  // namespace supple::HWY_NAMESPACE
