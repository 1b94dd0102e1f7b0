// Working out offsets, and moving packs of elements between memory and registers.
#pragma once

#include "kernels/cuda/arguments.h"
#include "types.cuh"

using supple::cuda::Fault;

/// Runs the next statement for each element `e` of a pack.
#define EACH(count) _Pragma("unroll") for (int e = 0; e < count; ++e)

/// The kinds of atom in `sym/expr.h`. Dividing what cannot be negative takes fewer instructions.
namespace size {

// clang-format off
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T broadcast(T a, T b) { return a == 1 ? b : a; }
template <class T> T select(T condition, T a, T b) { return condition > 0 ? a : b; }
template <class T> T floor_div(T a, T b) { return a / b - (a % b < 0 ? 1 : 0); }
template <class T> T mod(T a, T b) { return a % b + (a % b < 0 ? b : 0); }
// clang-format on

template <class T>
T quotient(T a, T b) {
  if (sizeof(T) == 8 && (u64(a) | u64(b)) >> 32 != 0) return T(u64(a) / u64(b));
  return T(u32(a) / u32(b));
}

template <class T>
T remainder(T a, T b) {
  return a - quotient(a, b) * b;
}

/// Takes the last digit off `rest`, in base `extent`.
template <class T>
T peel(T& rest, T extent) {
  const T whole = rest;
  rest = quotient(whole, extent);
  return whole - rest * extent;
}

}  // namespace size

/// Which thread this is, in a launch along x alone.
inline i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

/// With nowhere to report to, it stops the GPU, as PyTorch's own kernels do.
inline void report(Fault* fault, int site, i64 value) {
  if (fault == nullptr) __trap();
  if (atomicCAS(&fault->site, 0, site + 1) == 0) fault->value = value;
}

/// Aligned so that it moves in accesses of up to 128 bits.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];

  static bool fits(const T* first, int live) {
    return live == Count && reinterpret_cast<u64>(first) % alignof(Pack) == 0;
  }
};

/// Reads the first `live` elements, and gives zeros for the rest.
template <int Count, class T, class Offset>
Pack<T, Count> load(const T* first, Offset stride, int live) {
  if (stride == 1 && Pack<T, Count>::fits(first, live))
    return *reinterpret_cast<const Pack<T, Count>*>(first);
  Pack<T, Count> pack;
  EACH(Count) pack.at[e] = e < live ? first[e * stride] : T();
  return pack;
}

template <int Count, class T, class Offset>
void store(T* first, Offset stride, int live, const Pack<T, Count>& pack) {
  if (stride == 1 && Pack<T, Count>::fits(first, live)) {
    *reinterpret_cast<Pack<T, Count>*>(first) = pack;
    return;
  }
  EACH(Count) {
    if (e < live) first[e * stride] = pack.at[e];
  }
}
