// Weights of i8, four terms to a word, for a left operand of u8, or in blocks of i8. Sums are exact
// in i32: no kernel lets `pmaddubsw` saturate.
#pragma once

#include "kernels/gemm/simd_blocks.h"

namespace supple::HWY_NAMESPACE {

struct ByteWords : FloatWords<DType::f32> {
  static constexpr int word_terms = 4;

  static HWY_INLINE Vector combine(Vector sum, Vector other) {
    return as_bits(as_integers(sum) + as_integers(other));
  }
};

template <class Instructions>
struct DotQuads : ByteWords {
  static HWY_INLINE void add(Vector& sum, Vector x, Vector y) {
    Instructions::add_quads(sum, x, y);
  }
};

#if HWY_ARCH_X86
/// The even bytes and then the odd ones, as 16-bit integers.
struct WidenedQuads : ByteWords {
  static constexpr int parts = 2;

  static HWY_INLINE Vector load(const char* words, int part) {
    const hn::ScalableTag<std::int16_t> shorts;
    const auto pairs = hn::LoadU(shorts, reinterpret_cast<const std::int16_t*>(words));
    return as_bits(hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  static HWY_INLINE Vector left(Vector word, int part) {
    const hn::ScalableTag<std::uint16_t> shorts;
    const auto pairs = hn::BitCast(shorts, word);
    return as_bits(part == 0 ? pairs & hn::Set(shorts, 0xff) : hn::ShiftRight<8>(pairs));
  }
  static HWY_INLINE void add(Vector& sum, Vector x, Vector y) { add_short_pairs(sum, x, y); }
};

inline constexpr auto multiply_by_dots = multiply<DotQuads<ByteInstructions>>;
#else
using WidenedQuads = DotQuads<BytesOneByOne>;

struct SignedQuads : DotQuads<ByteInstructions> {
  static HWY_INLINE Vector left(Vector word, int /*part*/) {
    return as_bits(as_integers(word) ^ hn::Set(integers, static_cast<std::int32_t>(0x80808080)));
  }
};

/// Arm's dot product takes signed bytes. So 128 is taken from each of the left operand's, and 128
/// times each column's sum is added afterwards.
inline void multiply_by_dots(const PanelProduct& job) {
  multiply<SignedQuads>(job);
  for (int64_t column = 0; column < job.columns; column += lanes) {
    Vector total = hn::Zero(floats);
    for (int64_t word = 0; word < job.depth / 4; ++word) {
      ByteInstructions::add_quads(
          total, as_bits(hn::Set(integers, 0x01010101)),
          hn::LoadU(floats, static_cast<const float*>(job.b) + word * job.b_stride + column));
    }
    total = as_bits(hn::ShiftLeft<7>(as_integers(total)));
    for (int64_t row = 0; row < job.rows; ++row) {
      float* sums = job.c + row * job.c_stride + column;
      const int64_t count = job.columns - column;
      store_up_to(ByteWords::combine(load_up_to(sums, count), total), sums, count);
    }
  }
}
#endif

/// For `multiply_blocks`. An instruction that wants them unsigned gets them with 128 added.
template <class Instructions, int Added, int Rows = tile_rows>
struct ByteCodes {
  static constexpr int rows = Rows;
  static constexpr int quads = 1;
  static constexpr int added = Added;
  static constexpr int middle = 0;

  static HWY_INLINE Vector unpack(Vector words, int64_t /*quad*/) {
    return Added == 0 ? words
                      : as_bits(as_integers(words) ^
                                hn::Set(integers, static_cast<std::int32_t>(0x80808080)));
  }
  static HWY_INLINE void add(Vector& sum, Vector codes, Vector left) {
    Instructions::add_quads(sum, codes, left);
  }
  static HWY_INLINE Integers total(Vector sum) { return as_integers(sum); }
};

#if HWY_ARCH_X86
using DotCodes = ByteCodes<ByteInstructions, 128>;

/// For a CPU with no dot product. Each code lends its sign to the byte that it multiplies, which is
/// never -128, so `pmaddubsw` cannot saturate.
struct SignedBytes {
  static HWY_INLINE void add_quads(Vector& sum, Vector x, Vector y) {
    const hn::ScalableTag<std::int8_t> bytes;
    const auto codes = hn::BitCast(bytes, x);
    auto left = hn::BitCast(bytes, y);
#if HWY_TARGET == HWY_AVX2
    left.raw = _mm256_sign_epi8(left.raw, codes.raw);
#else
    left = hn::IfThenElse(codes < hn::Zero(bytes), hn::Neg(left), left);
#endif
    add_small_quads(sum, as_bits(hn::Abs(codes)), as_bits(left));
  }
};
using PlainCodes = ByteCodes<SignedBytes, 0, 4>;  // The magnitudes need registers too.
#else
using DotCodes = ByteCodes<ByteInstructions, 0>;
using PlainCodes = ByteCodes<BytesOneByOne, 128>;
#endif

/// Zeros pad the last word.
inline void pack_quads(MatrixView<void> from, int64_t terms, int64_t columns, void* panel,
                       int64_t stride) {
  auto* bytes = static_cast<std::int8_t*>(panel);
  __builtin_memset(bytes, 0, (terms + 3) / 4 * stride * 4);
  for (int64_t term = 0; term < terms; ++term) {
    const auto* row = static_cast<const std::int8_t*>(from.data) + term * from.row_stride;
    for (int64_t i = 0; i < columns; ++i)
      bytes[(term / 4 * stride + i) * 4 + term % 4] = row[i * from.column_stride];
  }
}

inline constexpr FormatKernels int8_kernels{
    .format = &int8_weights,
    .pack = pack_quads,
    .kernels =
        {
#if HWY_TARGET <= HWY_AVX3
            {multiply_by_tiles<ByteInstructions, DotQuads<ByteInstructions>>,
             feature::amx | feature::avx512_vnni, DType::u8, 16},
#endif
            {multiply_by_dots, ByteInstructions::dot_feature, DType::u8, 4},
            {multiply<WidenedQuads>, feature::none, DType::u8}},
    .block_kernels = {{multiply_blocks<DotCodes>, ByteInstructions::dot_feature},
                      {multiply_blocks<PlainCodes>}},
    .dequantize = [](const ScaledPanel& panel, int64_t first, int64_t terms, float* to) {
      dequantize_words<4, 0>(panel, first, terms, to, signed_byte);
    }};

}  // namespace supple::HWY_NAMESPACE
