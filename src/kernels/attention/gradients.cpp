// `attention_gradients` on a CPU. It works out the weights again for a block of queries at a time,
// so its memory is in proportion to the length. A head is one task, as all its queries add to the
// gradients of its keys and values.
#include <algorithm>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/attention/heads.h"
#include "kernels/gemm/driver.h"
#include "kernels/table.h"

namespace supple {
namespace {

constexpr int64_t gradient_block = 48;

class AttentionGradients {
 public:
  AttentionGradients(const Invocation& call, const Cpu& cpu)
      : call_(call),
        cpu_(cpu),
        options_(score_options(call)),
        queries_(call.extent(call.operand(0), -2)),
        keys_(call.extent(call.operand(1), -2)),
        width_(call.extent(call.operand(0), -1)),
        stride_(round_up(keys_, cpu.kernels.lanes) | cpu.kernels.lanes),
        block_bytes_(aligned_size(gradient_block * stride_ * 4)),
        packed_bytes_(aligned_size(stride_ * round_up(width_, cpu.kernels.lanes) * 4)) {
    options_.zero_masked = true;
  }

  /// After the driver's, it holds two blocks of scores and three packed matrices.
  [[nodiscard]] int64_t scratch_bytes() const {
    return gemm::scratch_bytes(cpu_) + 2 * block_bytes_ + 3 * packed_bytes_;
  }

  void run(const Workers& workers) const {
    const int64_t heads = call_.matrix_count(call_.result());
    const int threads = gemm::threads_for_products(5 * heads, queries_, keys_, width_, workers);
    parallel_for(heads, threads,
                 [&](int64_t head, int thread) { run_head(head, workers.scratch_of(thread)); });
  }

 private:
  void run_head(int64_t head, std::byte* scratch) const {
    const auto operand = [&](size_t position) { return call_.matrix(call_.find(position), head); };
    float* const of_queries =
        call_.data<float>(call_.result()) + head * (queries_ + 2 * keys_) * width_;
    float* const of_keys = of_queries + queries_ * width_;
    if (queries_ == 0 || keys_ == 0) {
      std::fill_n(of_queries, (queries_ + 2 * keys_) * width_, 0.0F);
      return;
    }
    std::byte* const blocks = scratch + gemm::scratch_bytes(cpu_);
    const Matrix weights{blocks, DType::f32, stride_, 1};
    const Matrix of_dots{blocks + block_bytes_, DType::f32, stride_, 1};
    const auto pack = [&](const Matrix& matrix, int64_t depth, int64_t columns, int64_t place) {
      return gemm::pack(matrix, f32_weights, depth, columns,
                        blocks + 2 * block_bytes_ + place * packed_bytes_, cpu_, scratch);
    };
    const gemm::RightOperand key_columns = pack(operand(1).transposed(), width_, keys_, 0);
    const gemm::RightOperand value_columns = pack(operand(2).transposed(), width_, keys_, 1);
    const gemm::RightOperand key_rows = pack(operand(1), keys_, width_, 2);
    for (int64_t row = 0; row < queries_; row += gradient_block) {
      const int64_t rows = std::min(gradient_block, queries_ - row);
      const Matrix q = operand(0).from(row, 0);
      const Matrix of_result = operand(7).from(row, 0);
      const auto score = [&](const Matrix& lhs, const gemm::RightOperand& rhs, const Matrix& to) {
        gemm::multiply({.lhs = lhs,
                        .rhs = rhs,
                        .rows = rows,
                        .depth = width_,
                        .column_end = round_up(keys_, cpu_.kernels.lanes),
                        .sums = writable(to),
                        .sums_stride = stride_},
                       cpu_, scratch);
      };
      const auto add_to = [&](float* sums, const Matrix& scores, const Matrix& rhs) {
        gemm::multiply({.lhs = scores.transposed(),
                        .rhs = {rhs},
                        .rows = keys_,
                        .depth = rows,
                        .column_end = width_,
                        .sums = sums,
                        .sums_stride = width_,
                        .accumulate = row > 0},
                       cpu_, scratch);
      };
      score(q, key_columns, weights);
      normalize(writable(weights), rows, HeadMasks(call_, head).from(row, 0, options_));
      score(of_result, value_columns, of_dots);
      cpu_.kernels.softmax_gradients(
          {writable(weights), writable(of_dots), stride_, rows, keys_, options_.scale});
      gemm::multiply({.lhs = of_dots,
                      .rhs = key_rows,
                      .rows = rows,
                      .depth = keys_,
                      .column_end = width_,
                      .sums = of_queries + row * width_,
                      .sums_stride = width_},
                     cpu_, scratch);
      add_to(of_keys, of_dots, q);
      add_to(of_keys + keys_ * width_, weights, of_result);
    }
  }

  static float* writable(const Matrix& block) { return const_cast<float*>(block.as<float>().data); }

  /// Turns products of queries with keys into the softmax's weights.
  void normalize(float* scores, int64_t rows, const Masks& masks) const {
    std::array<RunningSoftmax, gradient_block> totals;
    std::array<float, gradient_block> factors;
    totals.fill({-INFINITY, 0});
    cpu_.kernels.softmax({scores, stride_, rows, keys_, masks, totals.data(), factors.data()});
    for (int64_t i = 0; i < rows; ++i) factors[i] = softmax_factor(totals[i].sum, keys_, options_);
    cpu_.kernels.scale_rows(scores, stride_, rows, keys_, factors.data());
  }

  const Invocation& call_;
  const Cpu& cpu_;
  ScoreOptions options_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t stride_;  ///< Of a block's rows. An odd number of vectors spreads them over the cache.
  int64_t block_bytes_;
  int64_t packed_bytes_;
};

}  // namespace

extern const CpuKernel attention_gradients_on_cpu = {
    .run = [](const Invocation& call,
              const Workers& workers) { AttentionGradients(call, workers).run(workers); },
    .scratch_bytes = [](const Invocation& call,
                        const Cpu& cpu) { return AttentionGradients(call, cpu).scratch_bytes(); }};

}  // namespace supple
