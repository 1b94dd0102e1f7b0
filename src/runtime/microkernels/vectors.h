// The vector type of the instruction set that the including file is compiled for.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

namespace supple::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

inline constexpr hn::ScalableTag<float> floats;
inline constexpr hn::ScalableTag<std::int32_t> integers;
using Vector = hn::Vec<hn::ScalableTag<float>>;
inline constexpr int64_t lanes = sizeof(Vector) / sizeof(float);

/// `sum += x * y`, in place and in order. Given the choice, GCC reorders an unrolled loop of these
/// and moves the sums between registers until some spill.
HWY_INLINE void add_product(Vector& sum, Vector x, Vector y) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
}

/// Hides a value from the optimiser, so that it does not keep each address made from it in a
/// register of its own.
template <class Scalar>
HWY_INLINE void pin(Scalar& value) {
  asm volatile("" : "+r"(value));
}

/// The first `count` elements, which may be more than a vector holds; the other lanes are zero.
HWY_INLINE Vector load_up_to(const float* from, int64_t count) {
  if (count >= lanes) return hn::LoadU(floats, from);
#if HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(floats, count), floats, from);
#else
  // Highway's version may touch the lanes that are masked off, where this one never does.
  return Vector{_mm256_maskload_ps(from, _mm256_castps_si256(hn::FirstN(floats, count).raw))};
#endif
}

HWY_INLINE void store_up_to(Vector value, float* to, int64_t count) {
  if (count >= lanes) {
    hn::StoreU(value, floats, to);
  } else {
    hn::BlendedStore(value, hn::FirstN(floats, count), floats, to);
  }
}

}  // namespace supple::HWY_NAMESPACE
