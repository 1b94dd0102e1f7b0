// Products with weights that have a scale for each block of terms, on a CPU.
//
// The operands are those of the `matmul_blocks` op. The left one is a matrix, dense if it is i8,
// and the weights are packed. The one size is the terms in a block.
#include <algorithm>

#include "kernels/gemm/driver.h"
#include "kernels/table.h"

namespace supple {
namespace {

constexpr int64_t scaled_task_columns = 64;
/// With few rows a task takes about this many weights, or starting it would take as long as they
/// do.
constexpr int64_t few_rows_task_weights = 1 << 17;

class ScaledMatmul {
 public:
  ScaledMatmul(const Invocation& call, const Cpu& cpu)
      : call_(call),
        cpu_(cpu),
        kernels_(gemm::kernels_for(*call.operand(1).format, cpu)),
        rows_(call.extent(call.operand(0), 0)),
        depth_(call.extent(call.operand(0), 1)),
        columns_(call.extent(call.result(), 1)),
        blocks_(call.extent(call.operand(2), 0)),
        width_(cpu.kernels.panel_width),
        sums_stride_(call.stride(call.result(), 0)) {}

  /// Scratch memory holds one panel in f32, and then a block of a transient result.
  [[nodiscard]] int64_t panel_bytes() const { return gemm::depth_block * width_ * 4; }
  [[nodiscard]] int64_t scratch_bytes() const {
    return panel_bytes() + (call_.arguments().is_transient ? gemm::max_rows * sums_stride_ * 4 : 0);
  }

  void run(const Workers& workers) const {
    const int threads = gemm::threads_for_products(1, rows_, columns_, depth_, workers);
    Cut columns{columns_, divide_up(columns_, scaled_task_columns), scaled_task_columns};
    if (rows_ <= tile_rows && !call_.arguments().is_transient) {
      const int64_t tasks = std::max<int64_t>(columns_ * depth_ / few_rows_task_weights, 1);
      columns = {columns_, std::min(round_up(tasks, threads), divide_up(columns_, width_)), width_};
    }
    int64_t parts = std::max(divide_up(rows_, gemm::max_rows), divide_up(threads, columns.parts));
    if (parts >= threads) parts = round_up(parts, threads);
    gemm::for_each_block(
        1, {rows_, std::min(parts, divide_up(rows_, tile_rows)), tile_rows}, columns, threads,
        [&](int64_t /*matrix*/, const ResultBlock& block, int thread) {
          std::byte* const scratch = workers.scratch_of(thread);
          float* const origin = gemm::origin_for(call_, block, scratch + panel_bytes());
          float* const sums = origin + block.row_begin * sums_stride_;
          if (call_.find(4) != nullptr) {
            multiply_codes(block, sums + block.column_begin);
          } else {
            for (int64_t column = block.column_begin; column < block.column_end; column += width_) {
              multiply_floats({block.row_begin, block.row_end, column,
                               std::min(column + width_, block.column_end)},
                              sums + column, scratch);
            }
          }
          call_.finish(block, thread, origin);
        });
  }

 private:
  [[nodiscard]] ScaledPanel panel_at(int64_t column) const {
    const Operand& codes = call_.operand(1);
    const Operand& scales = call_.operand(2);
    const Operand* zeros = call_.find(3);
    return {call_.data(codes) + column * round_up(call_.extent(codes, 0), codes.format->word_terms),
            call_.data(scales) + column * blocks_ * size_of(scales.dtype),
            scales.dtype == DType::f16,
            zeros != nullptr ? call_.data<std::uint16_t>(*zeros) + column * blocks_ : nullptr,
            call_.size(0)};
  }

  void multiply_codes(const ResultBlock& part, float* sums) const {
    const auto* kernel = std::ranges::find_if(kernels_.block_kernels, [&](const BlockKernel& each) {
      return has_all(cpu_.features, each.needs);
    });
    kernel->multiply({call_.data<std::int8_t>(call_.operand(0)) + part.row_begin * depth_,
                      call_.data<float>(call_.operand(4)) + part.row_begin * blocks_,
                      call_.data<float>(call_.operand(5)) + part.row_begin * blocks_,
                      panel_at(part.column_begin), blocks_, sums, sums_stride_, part.rows(),
                      part.column_end - part.column_begin});
  }

  void multiply_floats(const ResultBlock& part, float* sums, std::byte* scratch) const {
    // Few rows read the panel once or twice, so it is made in pieces that stay in the nearest
    // cache.
    const int64_t piece = rows_ <= 2 * tile_rows ? 64 : gemm::depth_block;
    for (int64_t first = 0; first < depth_; first += piece) {
      const int64_t terms = std::min(piece, depth_ - first);
      kernels_.dequantize(panel_at(part.column_begin), first, terms,
                          reinterpret_cast<float*>(scratch));
      gemm::multiply({.lhs = call_.matrix(&call_.operand(0)).from(part.row_begin, first),
                      .rhs = {{scratch}, &f32_weights, terms},
                      .rows = part.rows(),
                      .depth = terms,
                      .column_end = part.column_end - part.column_begin,
                      .sums = sums,
                      .sums_stride = sums_stride_,
                      .accumulate = first > 0},
                     cpu_, nullptr);
    }
  }

  const Invocation& call_;
  const Cpu& cpu_;
  const FormatKernels& kernels_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t blocks_;
  int64_t width_;
  int64_t sums_stride_;
};

}  // namespace

extern const CpuKernel matmul_blocks_on_cpu = {
    .run = [](const Invocation& call,
              const Workers& workers) { ScaledMatmul(call, workers).run(workers); },
    .scratch_bytes = [](const Invocation& call,
                        const Cpu& cpu) { return ScaledMatmul(call, cpu).scratch_bytes(); }};

}  // namespace supple
