// The vector type of the instruction set that the including file is compiled for.
#pragma once

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/microkernels.h"

namespace supple::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

inline constexpr hn::ScalableTag<float> floats;
inline constexpr hn::ScalableTag<std::int32_t> integers;
using Vector = hn::Vec<hn::ScalableTag<float>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;
inline constexpr int64_t lanes = sizeof(Vector) / sizeof(float);

HWY_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/// A 64-bit division takes as long as a small tile does, on older CPUs.
HWY_INLINE int64_t quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
}

/// `sum += x * y`, in place and in order. Given the choice, GCC reorders an unrolled loop of these
/// and moves the sums between registers until some spill.
HWY_INLINE void add_product(Vector& sum, Vector x, Vector y) {
#if HWY_ARCH_X86
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
#else
  asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum.raw) : "w"(x.raw), "w"(y.raw));
#endif
}

/// Hides a value from the optimiser, so that it does not keep each address made from it in a
/// register of its own.
template <class Scalar>
HWY_INLINE void pin(Scalar& value) {
  asm volatile("" : "+r"(value));
}

/// The bounds may lie outside the vector.
HWY_INLINE Mask lanes_between(int64_t begin, int64_t end) {
  const auto below = [](int64_t bound) {
    return hn::FirstN(floats, bound < 0 ? 0 : least(bound, lanes));
  };
  return hn::AndNot(below(begin), below(end));
}

/// The other lanes are zero, and their memory is not touched.
HWY_INLINE Vector load_where(Mask mask, const float* from) {
  // Without AVX-512, Highway's masked loads may touch the lanes that are masked off.
#if HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(mask, floats, from);
#elif HWY_ARCH_X86
  return Vector{_mm256_maskload_ps(from, _mm256_castps_si256(mask.raw))};
#else
  if (hn::AllTrue(floats, mask)) return hn::LoadU(floats, from);
  Vector values = hn::Zero(floats);
  for (int lane = 0; lane < lanes; ++lane) {
    if (mask.raw[lane] != 0) values.raw[lane] = from[lane];
  }
  return values;
#endif
}

/// The first `count` elements, which may be more than a vector holds; the other lanes are zero.
HWY_INLINE Vector load_up_to(const float* from, int64_t count) {
  return count >= lanes ? hn::LoadU(floats, from) : load_where(hn::FirstN(floats, count), from);
}

HWY_INLINE void store_up_to(Vector value, float* to, int64_t count) {
  if (count >= lanes) {
    hn::StoreU(value, floats, to);
  } else {
#if HWY_ARCH_X86
    hn::BlendedStore(value, hn::FirstN(floats, count), floats, to);
#else
    for (int lane = 0; lane < count; ++lane) to[lane] = value.raw[lane];
#endif
  }
}

/// How a float of this dtype lies in memory.
template <DType Type>
using Stored = std::conditional_t<Type == DType::f32, float, std::uint16_t>;

/// Calls `visit` with the dtype, which is f32, f16 or bf16, as a `std::integral_constant`.
template <class Visit>
HWY_INLINE auto with_float_type(DType dtype, Visit visit) {
  if (dtype == DType::f32) return visit(std::integral_constant<DType, DType::f32>());
  if (dtype == DType::f16) return visit(std::integral_constant<DType, DType::f16>());
  return visit(std::integral_constant<DType, DType::bf16>());
}

/// `load_up_to` for any of those dtypes.
template <DType Type>
HWY_INLINE Vector widen_up_to(const Stored<Type>* from, int64_t count = lanes) {
  if constexpr (Type == DType::f32) {
    return load_up_to(from, count);
  } else {
    using Half = std::conditional_t<Type == DType::f16, hwy::float16_t, hwy::bfloat16_t>;
    const hn::Rebind<Half, hn::ScalableTag<float>> halves;
    const hn::Rebind<std::uint16_t, hn::ScalableTag<float>> bits;
    if (HWY_LIKELY(count >= lanes))
      return hn::PromoteTo(floats, hn::BitCast(halves, hn::LoadU(bits, from)));
    std::uint16_t some[lanes] = {};
    __builtin_memcpy(some, from, count * sizeof(*from));
    return hn::PromoteTo(floats, hn::BitCast(halves, hn::LoadU(bits, some)));
  }
}

class Clamp {
 public:
  explicit Clamp(const Finish& finish)
      : low_(hn::Set(floats, finish.low)), high_(hn::Set(floats, finish.high)) {}

  /// A NaN stays: x86 gives the second operand where one is NaN, and these two of Arm's give NaN.
  HWY_INLINE Vector operator()(Vector x) const {
#if HWY_ARCH_X86
    return hn::Min(high_, hn::Max(low_, x));
#else
    return Vector(vminq_f32(high_.raw, vmaxq_f32(low_.raw, x.raw)));
#endif
  }

 private:
  Vector low_;
  Vector high_;
};

}  // namespace supple::HWY_NAMESPACE
