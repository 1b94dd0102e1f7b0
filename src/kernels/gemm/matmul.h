// Threaded f32 matrix products.
#pragma once

#include "base/function_ref.h"
#include "runtime/kernel_abi.h"
#include "kernels/matrices.h"

namespace supple {

struct Matmul {
  Dims batch;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrices<float> lhs;
  Matrices<float> rhs;
  /// Whether `rhs.first.data` is one matrix stored as [panel, depth, panel width].
  bool rhs_is_packed = false;
  float* result = nullptr;  ///< Row-major.
};

/// The scratch bytes that each thread needs when the right operand is not packed.
int64_t matmul_scratch_bytes(Isa isa);

/// How many of the workers are worth waking for so many products of this size.
int threads_for_products(int64_t matrices, int64_t rows, int64_t columns, int64_t depth,
                         const Workers& workers);

/// Calls `finish` on each block of the result while it is still in cache. Its rows count through
/// the whole batch. The result must not be empty.
void run_matmul(const Matmul& job, const Workers& workers, FunctionRef<void(KernelRange)> finish);

/// The same for some of those rows, on this thread alone.
void run_matmul_rows(const Matmul& job, const Workers& workers, int thread, int64_t begin,
                     int64_t end, FunctionRef<void(KernelRange)> finish);

}  // namespace supple
