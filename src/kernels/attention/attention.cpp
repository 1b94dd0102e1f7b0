// Attention on a CPU. It takes keys a tile at a time, with an online softmax, so the scores never
// reach memory. The operands and attributes are the op's, and the result's rows are contiguous.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/thread_pool.h"
#include "kernels/attention/few_queries.h"
#include "kernels/attention/heads.h"
#include "kernels/gemm/driver.h"
#include "kernels/table.h"

namespace supple {
namespace {

/// The scores of a block of queries with a tile of keys are made and used while they are in cache.
constexpr int64_t block_queries = 24;
constexpr int64_t tile_keys = gemm::depth_block;
/// The blocks that share one packing of each tile.
constexpr int64_t max_blocks = 32;
/// With fewer keys than this, looking for masked ones takes longer than it saves.
constexpr int64_t min_skipping_keys = 64;

struct Attention {
  Attention(const Invocation& invocation, const Cpu& cpu)
      : call(invocation),
        queries(call.extent(call.operand(0), -2)),
        keys(call.extent(call.operand(1), -2)),
        depth(call.extent(call.operand(0), -1)),
        width(call.extent(call.operand(2), -1)),
        scores_start(gemm::scratch_bytes(cpu)),
        keys_start(scores_start + block_queries * (tile_keys + cpu.kernels.lanes) * 4),
        values_start(keys_start + tile_keys * depth * 4),
        scratch_end(values_start + tile_keys * (width + cpu.kernels.lanes) * 4) {}

  const Invocation& call;
  int64_t queries;
  int64_t keys;
  int64_t depth;  ///< Of a query or a key.
  int64_t width;  ///< Of a value.
  // The parts of a thread's scratch memory, in bytes. The driver's comes first.
  int64_t scores_start;
  int64_t keys_start;
  int64_t values_start;
  int64_t scratch_end;
  ScoreOptions options;
};

/// Some blocks of one head's queries.
class Share {
 public:
  Share(const Attention& job, const Cpu& cpu, int64_t head, std::byte* scratch)
      : job_(job),
        cpu_(cpu),
        kernels_(cpu.kernels),
        q_(operand(0, head)),
        k_(operand(1, head)),
        v_(operand(2, head)),
        masks_(job.call, head),
        result_(job.call.matrix(&job.call.result(), head).as<float>()),
        scratch_(scratch),
        scores_(reinterpret_cast<float*>(scratch + job.scores_start)) {}

  void run(int64_t first_block, int64_t blocks) {
    std::array<KeyRange, max_blocks> ranges;
    KeyRange all{job_.keys, 0};
    for (int64_t i = 0; i < blocks; ++i) {
      ranges[i] = needed_keys(first_block + i);
      all = {std::min(all.begin, ranges[i].begin), std::max(all.end, ranges[i].end)};
      std::fill_n(&running_[i * block_queries], rows_of(first_block + i),
                  RunningSoftmax{-INFINITY, 0});
    }
    int64_t tile = all.begin / tile_keys * tile_keys;
    do {
      const int64_t count = std::min(tile_keys, all.end - tile);
      take_tile(tile, count);
      for (int64_t i = 0; i < blocks; ++i) {
        const auto [begin, end] = ranges[i];
        if (begin >= tile + tile_keys || (end <= tile && job_.keys > 0)) continue;
        attend(first_block + i, &running_[i * block_queries],
               {tile, std::min(count, end - tile), begin >= tile});
      }
      tile += tile_keys;
    } while (tile < all.end);
    for (int64_t i = 0; i < blocks; ++i) normalize(first_block + i, &running_[i * block_queries]);
  }

 private:
  struct Tile {
    int64_t first = 0;
    int64_t needed = 0;     ///< How many of its keys the block needs.
    bool is_first = false;  ///< For the block.
  };

  [[nodiscard]] int64_t rows_of(int64_t block) const {
    return std::min(block_queries, job_.queries - block * block_queries);
  }

  [[nodiscard]] Matrix operand(size_t position, int64_t head) const {
    return job_.call.matrix(job_.call.find(position), head);
  }

  [[nodiscard]] Masks masks_from(int64_t row, int64_t key) const {
    return masks_.from(row, key, job_.options);
  }

  [[nodiscard]] float* result_row(int64_t row) const {
    return const_cast<float*>(result_.data) + row * result_.row_stride;
  }

  KeyRange needed_keys(int64_t block) {
    const KeyRange all{0, job_.keys};
    const bool is_masked = std::ranges::any_of(masks_.biases, &Matrix::data) ||
                           std::ranges::any_of(masks_.keeps, &Matrix::data);
    if (!is_masked || job_.keys < min_skipping_keys) return all;
    const int64_t row = block * block_queries;
    const KeyRange open = kernels_.open_keys(masks_from(row, 0), rows_of(block), job_.keys);
    if (open.begin < tile_keys && open.end == job_.keys) return all;
    // An infinity or a NaN reaches the result even from behind a mask.
    const auto is_moderate = [&](const Matrix& matrix, int64_t rows, int64_t columns) {
      return kernels_.is_moderate(matrix.as<void>(), matrix.dtype, rows, columns);
    };
    if (!is_moderate_)
      is_moderate_ =
          is_moderate(k_, job_.keys, job_.depth) && is_moderate(v_, job_.keys, job_.width);
    return *is_moderate_ && is_moderate(q_.from(row, 0), rows_of(block), job_.depth) ? open : all;
  }

  [[nodiscard]] int64_t padded(int64_t count) const {
    return (count + kernels_.lanes - 1) & -kernels_.lanes;
  }

  void take_tile(int64_t first, int64_t count) {
    keys_ =
        gemm::pack(k_.from(first, 0).transposed(), gemm::format_for(q_, k_.dtype, job_.depth, cpu_),
                   job_.depth, count, scratch_ + job_.keys_start, cpu_, scratch_);
    values_ = gemm::pack(v_.from(first, 0), f32_weights, count, job_.width,
                         scratch_ + job_.values_start, cpu_, scratch_);
  }

  void score(int64_t row, int64_t rows, const Tile& tile, int64_t stride) const {
    gemm::multiply({.lhs = q_.from(row, 0),
                    .rhs = keys_,
                    .rows = rows,
                    .depth = job_.depth,
                    .column_end = padded(tile.needed),
                    .sums = scores_,
                    .sums_stride = stride},
                   cpu_, scratch_);
  }

  void attend(int64_t block, RunningSoftmax* running, const Tile& tile) const {
    const int64_t row = block * block_queries;
    const int64_t rows = rows_of(block);
    // An odd number of vectors spreads the rows over the cache's sets.
    const int64_t stride = padded(tile.needed) | kernels_.lanes;
    score(row, rows, tile, stride);
    std::array<float, block_queries> corrections;
    kernels_.softmax({scores_, stride, rows, tile.needed, masks_from(row, tile.first), running,
                      corrections.data()});
    if (!tile.is_first)
      kernels_.scale_rows(result_row(row), result_.row_stride, rows, job_.width,
                          corrections.data());
    gemm::multiply({.lhs = {scratch_ + job_.scores_start, DType::f32, stride, 1},
                    .rhs = values_,
                    .rows = rows,
                    .depth = tile.needed,
                    .column_end = job_.width,
                    .sums = result_row(row),
                    .sums_stride = result_.row_stride,
                    .accumulate = !tile.is_first},
                   cpu_, scratch_);
  }

  void normalize(int64_t block, const RunningSoftmax* running) const {
    std::array<float, block_queries> factors;
    for (int64_t i = 0; i < rows_of(block); ++i)
      factors[i] = softmax_factor(running[i].sum, job_.keys, job_.options);
    kernels_.scale_rows(result_row(block * block_queries), result_.row_stride, rows_of(block),
                        job_.width, factors.data());
  }

  const Attention& job_;
  const Cpu& cpu_;
  const Microkernels& kernels_;
  Matrix q_;
  Matrix k_;
  Matrix v_;
  HeadMasks masks_;
  MatrixView<float> result_;
  std::byte* scratch_;
  float* scores_;
  gemm::RightOperand keys_;  ///< Of the current tile, as are the values.
  gemm::RightOperand values_;
  std::optional<bool> is_moderate_;  ///< Of the keys and values, once it matters.
  std::array<RunningSoftmax, max_blocks * block_queries> running_;
};

void run_attention(const Invocation& call, const Workers& workers) {
  if (has_few_queries(call)) return attend_with_few_queries(call, workers);
  Attention job(call, workers);
  job.options = score_options(call);
  const int64_t heads = call.matrix_count(call.result());
  const int64_t lanes = workers.kernels.lanes;
  // Packing a head costs about as much as 16 queries, and the softmax as much as 32 columns.
  const double work =
      static_cast<double>(heads * (job.queries + 16)) *
      static_cast<double>(divide_up(job.keys, lanes) * (job.depth + job.width + 32));
  const int threads = threads_for(work, workers.threads);
  // A head is shared out only when there are too few to go round, as each share packs it again.
  const int64_t blocks = divide_up(job.queries, block_queries);
  const int64_t shares = std::clamp(threads == 1 ? 1 : divide_up(4L * threads, heads),
                                    divide_up(blocks, max_blocks), blocks);
  parallel_for(heads * shares, threads, [&](int64_t task, int thread) {
    const int64_t first = blocks * (task % shares) / shares;
    Share(job, workers, task / shares, workers.scratch_of(thread))
        .run(first, blocks * (task % shares + 1) / shares - first);
  });
}

}  // namespace

extern const CpuKernel attention_on_cpu = {
    .run = run_attention, .scratch_bytes = [](const Invocation& call, const Cpu& cpu) {
      return has_few_queries(call) ? few_queries_scratch_bytes(call, cpu)
                                   : Attention(call, cpu).scratch_end;
    }};

}  // namespace supple
