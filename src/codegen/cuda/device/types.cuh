// The dtypes, under their names in the IR, and the casts between them as `base/number.h` has them.
#pragma once

#include <cstdint>

#include "ptx.cuh"

using u8 = unsigned char;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};

using u32 = unsigned;
using u64 = unsigned long long;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;

/// Integer arithmetic is done without a sign, so that it wraps around.
template <class T>
auto ring(T x) {
  if constexpr (is_float<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

template <class To, class From>
To cast(From x) {
  if constexpr (is_same<From, f16>) {
    return from_half_bits(x.bits);
  } else if constexpr (is_same<From, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (is_same<To, f16>) {
    return {to_half_bits(x)};
  } else if constexpr (is_same<To, bf16>) {
    const u32 bits = __float_as_uint(x);
    return {
        static_cast<unsigned short>(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (!is_float<From> || is_float<To> || is_same<To, bool>) {
    return To(x);
  } else if constexpr (is_same<To, i64> || is_same<To, u8>) {
    return To(x > From(-0x1p63) && x < From(0x1p63) ? i64(x) : i64(1ULL << 63));
  } else {
    return To(x > From(-0x1p31) && x < From(0x1p31) ? i32(x) : i32(1U << 31));
  }
}
