// Matrix products on a CPU. Both operands have the result's leading axes.
#include <algorithm>

#include "kernels/gemm/driver.h"
#include "kernels/table.h"

namespace supple {
namespace {

/// The columns in one task: whole panels, and enough for an epilogue's rows to be worth a loop.
constexpr int64_t block_columns = 64;
constexpr int64_t max_block_rows = 16 * tile_rows;
/// Each block packs a right operand that is no constant, so its blocks are taller.
constexpr int64_t max_packing_rows = 40 * tile_rows;

class Matmul {
 public:
  Matmul(const Invocation& call, const Cpu& cpu)
      : call_(call),
        cpu_(cpu),
        lhs_(call.operand(0)),
        rhs_(call.operand(1)),
        rows_(call.extent(lhs_, -2)),
        depth_(call.extent(lhs_, -1)),
        columns_(call.extent(rhs_, -1)),
        sums_stride_(call.arguments().is_transient ? call.stride(call.result(), -2) : columns_) {}

  /// Scratch memory holds the driver's, and then a block of a transient result.
  [[nodiscard]] int64_t scratch_bytes() const {
    if (call_.arguments().is_transient)
      return gemm::scratch_bytes(cpu_) + block_rows() * sums_stride_ * 4;
    return lhs_.dtype == DType::f32 && rhs_.format == &f32_weights ? 0 : gemm::scratch_bytes(cpu_);
  }

  void run(const Workers& workers) const {
    const int64_t matrices = call_.matrix_count(lhs_);
    const int threads = gemm::threads_for_products(matrices, rows_, columns_, depth_, workers);
    const int64_t width = task_columns(threads);
    const Cut columns{columns_, divide_up(columns_, width), width};
    const Cut rows{rows_, count_row_blocks(matrices * columns.parts, threads), tile_rows};
    gemm::for_each_block(matrices, rows, columns, threads,
                         [&](int64_t matrix, ResultBlock block, int thread) {
                           block.row_begin += matrix * rows_;
                           block.row_end += matrix * rows_;
                           compute(block, thread, workers.scratch_of(thread));
                         });
  }

  void run_rows(int64_t begin, int64_t end, int thread, std::byte* scratch) const {
    const bool is_transient = call_.arguments().is_transient;
    const int64_t height = is_transient || lhs_.dtype != DType::f32 ? max_block_rows : end - begin;
    const int64_t width = is_transient ? block_columns : columns_;
    for (int64_t row = begin; row < end; row += height) {
      for (int64_t column = 0; column < columns_; column += width) {
        compute({row, std::min(row + height, end), column, std::min(column + width, columns_)},
                thread, scratch);
      }
    }
  }

 private:
  [[nodiscard]] int64_t block_rows() const {
    return rhs_.format == nullptr && lhs_.dtype == DType::f32 ? max_packing_rows : max_block_rows;
  }

  /// A left operand that has to be widened is widened once for each task, so those are wider.
  [[nodiscard]] int64_t task_columns(int threads) const {
    const WeightFormat* format = rhs_.format != nullptr ? rhs_.format : format_holding(rhs_.dtype);
    if (lhs_.dtype == DType::f32 || gemm::direct_kernel(lhs_.dtype, *format, cpu_) != nullptr)
      return block_columns;
    const int64_t tasks = divide_up(rows_, max_block_rows) * divide_up(columns_, block_columns);
    const int64_t widest = std::clamp<int64_t>(sums_stride_ / block_columns, 1, 4);
    return block_columns * std::clamp<int64_t>(tasks / threads / 3, 1, widest);
  }

  /// A block of the left operand stays in the level-2 cache while the panels stream past it.
  [[nodiscard]] int64_t count_row_blocks(int64_t other_tasks, int threads) const {
    const int64_t row_bytes = std::max<int64_t>(depth_, 1) * size_of(lhs_.dtype);
    const int64_t fitting = level2_cache_bytes() / 3 / row_bytes;
    const bool packs = block_rows() == max_packing_rows;
    int64_t blocks =
        divide_up(rows_, packs ? block_rows() : std::clamp(fitting, 4 * tile_rows, block_rows()));
    // Whole blocks for each thread keep a row on one core from step to step.
    if (blocks >= threads) blocks = round_up(blocks, threads);
    blocks = std::max(blocks, divide_up(threads, other_tasks));
    return std::min(blocks, divide_up(rows_, tile_rows));
  }

  void compute(const ResultBlock& block, int thread, std::byte* scratch) const {
    float* const origin = gemm::origin_for(call_, block, scratch + gemm::scratch_bytes(cpu_));
    const bool is_streamed = depth_ * columns_ * size_of(rhs_.dtype) * 4 > level2_cache_bytes();
    int64_t matrix = block.row_begin < rows_ ? 0 : block.row_begin / rows_;
    for (int64_t row = block.row_begin; row < block.row_end; ++matrix) {
      const int64_t end = std::min(block.row_end, (matrix + 1) * rows_);
      gemm::multiply({.lhs = call_.matrix(&lhs_, matrix).from(row - matrix * rows_, 0),
                      .rhs = {call_.matrix(&rhs_, matrix), rhs_.format, depth_, 0, is_streamed},
                      .rows = end - row,
                      .depth = depth_,
                      .column_begin = block.column_begin,
                      .column_end = block.column_end,
                      .sums = origin + row * sums_stride_,
                      .sums_stride = sums_stride_},
                     cpu_, scratch);
      row = end;
    }
    call_.finish(block, thread, origin);
  }

  const Invocation& call_;
  const Cpu& cpu_;
  const Operand& lhs_;
  const Operand& rhs_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t sums_stride_;
};

}  // namespace

extern const CpuKernel matmul_on_cpu = {
    .run = [](const Invocation& call,
              const Workers& workers) { Matmul(call, workers).run(workers); },
    .scratch_bytes = [](const Invocation& call,
                        const Cpu& cpu) { return Matmul(call, cpu).scratch_bytes(); },
    .run_rows =
        [](const Invocation& call, const Workers& workers, int thread, int64_t begin, int64_t end) {
          Matmul(call, workers).run_rows(begin, end, thread, workers.scratch_of(thread));
        },
    .work =
        [](const Invocation& call, const Cpu& cpu) {
          // Each element of the left operand meets each column, and two products run at once.
          const Operand& lhs = call.operand(0);
          return static_cast<double>(call.matrix_count(lhs) * call.extent(lhs, -2) *
                                     call.extent(lhs, -1)) *
                 static_cast<double>(call.extent(call.result(), -1)) /
                 static_cast<double>(2 * cpu.kernels.lanes);
        }};

}  // namespace supple
