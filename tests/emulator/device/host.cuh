// Makes the CUDA C++ in `kernel.cu` ordinary C++, and gives it an entry.

// C's header alone, as C++'s takes longer to read than a kernel takes to compile.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>

#include "thread.h"

static supple::emulator::Thread running;

#define threadIdx running.index
#define blockIdx running.block_index
#define blockDim running.block_size
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads() running.barrier()
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define __trap __builtin_trap
#define atomicCAS __sync_val_compare_and_swap

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  if (mask != ~0U) __builtin_trap();
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = running.exchange(bits, lane % 32);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, (threadIdx.y * blockDim.x + threadIdx.x) ^ distance);
}

#include "kernel.cu"

template <class T>
constexpr bool is_pointer = false;
template <class T>
constexpr bool is_pointer<T*> = true;

template <class... Parameters>
static const supple::emulator::Entry* entry_of(void (*)(Parameters...)) {
  // The items in braces are evaluated in order.
  struct Call {
    explicit Call(Parameters... arguments) { kernel(arguments...); }
  };
  static const supple::emulator::Parameter parameters[] = {
      {sizeof(Parameters), is_pointer<Parameters>}..., {}};
  static const supple::emulator::Entry entry = {&running, parameters, [](void* const* arguments) {
                                                  Call{*static_cast<Parameters*>(*arguments++)...};
                                                }};
  return &entry;
}

extern "C" __attribute__((visibility("default"))) const supple::emulator::Entry* find_entry() {
  return entry_of(kernel);
}
