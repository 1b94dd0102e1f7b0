#include "kernels/gemm/matmul.h"

#include <algorithm>

#include "base/thread_pool.h"

namespace supple {
namespace {

/// The columns in one task: whole panels, and enough for an epilogue's rows to be worth a loop.
constexpr int64_t block_columns = 64;

/// How many blocks to cut the rows into. A block of the left operand stays in the level-2 cache
/// while the panels stream past it.
int64_t count_row_blocks(const Matmul& job, int64_t other_tasks, int threads) {
  const int64_t fitting = level2_cache_bytes() / 3 / (std::max<int64_t>(job.depth, 1) * 4);
  int64_t blocks = divide_up(job.rows, std::clamp<int64_t>(fitting, 4 * tile_rows, 16 * tile_rows));
  // Whole blocks for each thread keep a row on one core from step to step.
  if (blocks >= threads) blocks = round_up(blocks, threads);
  blocks = std::max(blocks, divide_up(threads, other_tasks));
  return std::min(blocks, divide_up(job.rows, tile_rows));
}

class Multiplier {
 public:
  Multiplier(const Matmul& job, const Microkernels& microkernels)
      : job_(job), kernels_(microkernels) {}

  /// Computes one block of one matrix of the batch.
  void run(int64_t matrix, const KernelRange& block, float* scratch) const {
    const int64_t width = kernels_.panel_width;
    const MatrixView<float> lhs = job_.lhs.at(job_.batch, matrix);
    const MatrixView<float> rhs = job_.rhs.at(job_.batch, matrix);
    for (int64_t column = block.column_begin; column < block.column_end; column += width) {
      PanelProduct product{
          .b_stride = width,
          .c = job_.result + (matrix * job_.rows + block.row_begin) * job_.columns + column,
          .c_stride = job_.columns,
          .rows = block.row_end - block.row_begin,
          .columns = std::min(width, block.column_end - column)};
      int64_t done = 0;
      do {
        product.a = from_corner(lhs, block.row_begin, done);
        product.depth = std::min(depth_block, job_.depth - done);
        product.accumulate = done > 0;
        if (job_.rhs_is_packed) {
          product.b = rhs.data + column * job_.depth + done * width;
          // Weights that stay in the cache from call to call need no fetching.
          const bool is_large = job_.depth * job_.columns * 16 > level2_cache_bytes();
          product.next_b = is_large ? product.b + product.depth * width : nullptr;
        } else {
          kernels_.pack(from_corner(rhs, done, column), product.depth, product.columns, scratch,
                        width);
          product.b = scratch;
        }
        kernels_.multiply(product);
        done += product.depth;
      } while (done < job_.depth);
    }
  }

 private:
  const Matmul& job_;
  const Microkernels& kernels_;
};

}  // namespace

int64_t matmul_scratch_bytes(Isa isa) {
  return depth_block * panel_width_of(isa) * size_of(DType::f32);
}

int threads_for_products(int64_t matrices, int64_t rows, int64_t columns, int64_t depth,
                         const Workers& workers) {
  // Even one row waits on memory for as long as a whole tile computes, and storing a sum counts as
  // eight of its terms.
  const auto outputs = static_cast<double>(matrices * std::max(rows, tile_rows) * columns);
  return threads_for(
      outputs * static_cast<double>(depth + 8) / static_cast<double>(workers.microkernels.lanes),
      workers.threads);
}

void run_matmul(const Matmul& job, const Workers& workers, FunctionRef<void(KernelRange)> finish) {
  const int64_t matrices = product_of(job.batch);
  const int threads = threads_for_products(matrices, job.rows, job.columns, job.depth, workers);
  const int64_t column_blocks = divide_up(job.columns, block_columns);
  const int64_t row_blocks = count_row_blocks(job, matrices * column_blocks, threads);
  const int64_t tiles = divide_up(job.rows, tile_rows);
  const auto first_row = [&](int64_t block) {
    return std::min(tiles * block / row_blocks * tile_rows, job.rows);
  };
  const Multiplier multiplier(job, workers.microkernels);
  parallel_for(matrices * row_blocks * column_blocks, threads, [&](int64_t task, int thread) {
    const int64_t matrix = task / column_blocks / row_blocks;
    const int64_t row_block = task / column_blocks % row_blocks;
    const int64_t column = task % column_blocks * block_columns;
    KernelRange block{first_row(row_block), first_row(row_block + 1), column,
                      std::min(column + block_columns, job.columns)};
    multiplier.run(matrix, block, reinterpret_cast<float*>(workers.scratch_of(thread)));
    block.scratch = workers.scratch_of(thread);
    block.row_begin += matrix * job.rows;
    block.row_end += matrix * job.rows;
    finish(block);
  });
}

void run_matmul_rows(const Matmul& job, const Workers& workers, int thread, int64_t begin,
                     int64_t end, FunctionRef<void(KernelRange)> finish) {
  const Multiplier multiplier(job, workers.microkernels);
  std::byte* scratch = workers.scratch_of(thread);
  for (int64_t matrix = begin < job.rows ? 0 : begin / job.rows; matrix * job.rows < end;
       ++matrix) {
    const int64_t first = matrix * job.rows;
    multiplier.run(
        matrix, {std::max(begin, first) - first, std::min(end - first, job.rows), 0, job.columns},
        reinterpret_cast<float*>(scratch));
  }
  finish({begin, end, 0, job.columns, scratch});
}

}  // namespace supple
