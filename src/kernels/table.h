// The library kernels, by the names that plans and files know them by.
#pragma once

#include "kernels/invocation.h"

namespace supple {
namespace cuda {
class FaultWatch;
class Queue;
}  // namespace cuda

/// Only `run` is required. None is called for a result that is empty, unless the op's descriptor
/// asks for that.
struct CpuKernel {
  void (*run)(const Invocation&, const Workers&);
  /// What each thread needs. It reads no buffer.
  int64_t (*scratch_bytes)(const Invocation&, const Cpu&) = nullptr;

  // For an op whose rows are independent.
  /// Computes the rows from `begin` to `end` on this thread alone.
  void (*run_rows)(const Invocation&, const Workers&, int thread, int64_t begin,
                   int64_t end) = nullptr;
  /// The vector instructions that all the rows take, roughly.
  double (*work)(const Invocation&, const Cpu&) = nullptr;

  /// Runs several calls, each of which feeds the next, a band of rows at a time. Returns false,
  /// having done nothing, where that would not pay.
  bool (*try_bands)(std::span<const Invocation>, const Workers&) = nullptr;
  /// What each of so many threads then needs. It reads no buffer.
  int64_t (*band_bytes)(std::span<const Invocation>, const Cpu&, int threads) = nullptr;
};

using GpuKernel = void(const Invocation&, cuda::Queue&, cuda::FaultWatch&);

struct LibraryKernel {
  std::string_view name;
  const CpuKernel* on_cpu;
  GpuKernel* on_gpu = nullptr;
};

/// Throws if there is none of this name.
const LibraryKernel& find_library_kernel(std::string_view name);

}  // namespace supple
