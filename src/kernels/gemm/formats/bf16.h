// Weights of bf16, two terms to a word. Products are exact and sums are f32 in each kernel, but
// AVX-512 BF16 and AMX take a subnormal number as zero.
#pragma once

#include "kernels/conv/simd_winograd.h"
#include "kernels/gemm/simd_multiply.h"
#include "kernels/gemm/simd_pack.h"
#include "kernels/gemm/simd_tiles.h"

namespace supple::HWY_NAMESPACE {

/// For a left operand of f32. A bf16 is the upper half of the f32 of the same value.
struct WidenedPairs : FloatWords<DType::f32> {
  static constexpr int word_terms = 2;
  static constexpr int parts = 2;
  static constexpr int left_words = 2;

  static HWY_INLINE Vector load(const char* words, int part) {
    const auto pairs = hn::LoadU(integers, reinterpret_cast<const std::int32_t*>(words));
    return hn::BitCast(floats,
                       part == 0 ? hn::ShiftLeft<16>(pairs) : pairs & hn::Set(integers, -65536));
  }
};

/// The instructions for a left operand of bf16. Tests put a model in their place.
struct Bf16Instructions : TileInstructions {
#if HWY_ARCH_X86
  static HWY_INLINE void add_pairs(Vector& sum, Vector x, Vector y) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
  }

  template <int Sums, int Left, int Right>
  static HWY_INLINE void add_tiles() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
  }
#endif
};

template <class Instructions>
struct DotPairs : FloatWords<DType::f32> {
  static constexpr int word_terms = 2;

  static HWY_INLINE void add(Vector& sum, Vector x, Vector y) {
    Instructions::add_pairs(sum, x, y);
  }
};

/// The terms are even in number.
inline void pack_pairs(MatrixView<void> from, int64_t terms, int64_t columns, void* panel,
                       int64_t stride) {
  if (from.row_stride == 1 && from.column_stride % 2 == 0 &&
      reinterpret_cast<std::uintptr_t>(from.data) % 4 == 0)
    return pack_floats({from.data, 1, from.column_stride / 2}, terms / 2, columns, panel, stride);
  const int64_t step = from.column_stride;
  for (int64_t term = 0; term < terms; term += 2) {
    const auto* even = static_cast<const std::uint16_t*>(from.data) + term * from.row_stride;
    const auto* odd = even + from.row_stride;
    auto* words = static_cast<std::uint32_t*>(panel) + term / 2 * stride;
    for (int64_t i = 0; i < columns; ++i) words[i] = even[i * step] | odd[i * step] * 0x10000U;
    for (int64_t i = columns; i % lanes != 0; ++i) words[i] = 0;
  }
}

inline constexpr FormatKernels bf16_kernels{
    .format = &bf16_weights,
    .pack = pack_pairs,
    .unpack = unpack<WidenedPairs>,
    .transform_filters = transform_filters<WidenedPairs>,
    .kernels = {
#if HWY_TARGET <= HWY_AVX3
        {multiply_by_tiles<Bf16Instructions, DotPairs<Bf16Instructions>>,
         feature::amx | feature::avx512_bf16, DType::bf16, 8},
        {multiply<DotPairs<Bf16Instructions>>, feature::avx512_bf16, DType::bf16, 2},
#endif
        {.multiply = multiply<WidenedPairs>, .max_rows = max_widening_rows}}};

}  // namespace supple::HWY_NAMESPACE
