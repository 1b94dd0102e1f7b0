// The one loop around the microkernels of a product. Matmul, convolution and attention all use it.
//
// It picks the kernel for the operands' dtypes and the CPU, blocks the depth, converts or packs
// what that kernel cannot read where it lies, and prefetches. It knows no weight format by name.
#pragma once

#include "base/cut.h"
#include "kernels/invocation.h"

namespace supple::gemm {

/// A sum is taken this many 32-bit words of the left operand at a time, whatever the shape and the
/// thread count. That keeps long sums accurate, and results the same bits.
inline constexpr int64_t depth_block = 384;
/// The most rows in a product whose left operand is not f32.
inline constexpr int64_t max_rows = 120;

struct RightOperand {
  Matrix matrix;                         ///< If it is packed, only the data counts.
  const WeightFormat* format = nullptr;  ///< Null unless it is packed.
  int64_t packed_depth = 0;
  /// If not 0, the last panel is only as wide as these columns need, to the end of a vector.
  int64_t packed_columns = 0;
  bool is_streamed = false;  ///< Whether it is too large to stay in cache from call to call.
};

/// `sums = lhs @ rhs`, or `sums += lhs @ rhs`, for some columns of `rhs`. If that is packed, they
/// start at a panel.
struct Product {
  /// With `gather`, it only gives the dtype, and says whether rows will be contiguous.
  Matrix lhs;
  /// If not null, it makes `count` columns of the left operand, from `first` on. Unless they are
  /// f32, each row of them is contiguous and followed by zeros.
  const FunctionRef<Matrix(int64_t first, int64_t count)>* gather = nullptr;
  /// If not null, where each term lies in a row of `lhs`, whose column stride is then 0. Both
  /// operands must be f32, and `rhs` not streamed.
  const std::int32_t* term_offsets = nullptr;
  RightOperand rhs;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;
  float* sums = nullptr;  ///< Of column 0.
  int64_t sums_stride = 0;
  bool accumulate = false;
  const Finish* finish = nullptr;  ///< Its bias is that of column 0.
};

/// On this thread alone. A product of f32 with packed f32 needs no scratch memory.
void multiply(const Product& product, const Cpu& cpu, std::byte* scratch);
int64_t scratch_bytes(const Cpu& cpu);

const FormatKernels& kernels_for(const WeightFormat& format, const Cpu& cpu);
/// The best kernel that takes both operands as they are, for so many rows; null if there is none.
const TileKernel* direct_kernel(DType lhs, const WeightFormat& rhs, const Cpu& cpu,
                                int64_t rows = max_rows);

/// The format in which to pack a right operand that is no constant.
const WeightFormat& format_for(const Matrix& lhs, DType rhs, int64_t depth, const Cpu& cpu);
/// Packs it into `to`, which has room for each panel to the end of its last vector.
RightOperand pack(const Matrix& rhs, const WeightFormat& format, int64_t depth, int64_t columns,
                  std::byte* to, const Cpu& cpu, std::byte* scratch);

/// How many of the workers are worth waking for so many products of this size.
int threads_for_products(int64_t matrices, int64_t rows, int64_t columns, int64_t depth,
                         const Workers& workers);

/// Shares the blocks of so many matrices among the threads. Those of one thread share their rows
/// where they can.
void for_each_block(int64_t matrices, Cut rows, Cut columns, int threads,
                    FunctionRef<void(int64_t matrix, const ResultBlock&, int thread)> visit);

/// Where the result would start if all of it lay as this block is to. A transient one takes rows of
/// its own from `scratch`.
float* origin_for(const Invocation& call, const ResultBlock& block, std::byte* scratch);

}  // namespace supple::gemm
