#include "runtime/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/thread_pool.h"

namespace supple {
namespace {

/// The scores of a block of queries with a tile of keys are made and used while they are in cache.
constexpr int64_t block_queries = 24;
constexpr int64_t tile_keys = depth_block;
/// The blocks that share one packing of each tile.
constexpr int64_t max_blocks = 32;
/// With no more queries than this, as in decoding, keys and values are read where they lie.
constexpr int64_t max_unpacked_queries = 3;
/// With fewer keys than this, looking for masked ones takes longer than it saves.
constexpr int64_t min_skipping_keys = 64;

/// Where each part of a thread's scratch starts, in floats. `Size` is a number or an expression.
template <class Size>
struct ScratchLayout {
  ScratchLayout(int64_t lanes, Size depth, Size width)
      : keys(block_queries * (tile_keys + lanes)),
        values(keys + tile_keys * depth),
        end(values + tile_keys * (width + lanes)) {}

  Size keys;  ///< The scores come first.
  Size values;
  Size end;
};

/// Some blocks of one head's queries.
class Share {
 public:
  Share(const Attention& job, const Microkernels& kernels, int64_t head, float* scratch)
      : job_(job),
        kernels_(kernels),
        q_(job.q.at(job.batch, head)),
        k_(job.k.at(job.batch, head)),
        v_(job.v.at(job.batch, head)),
        result_(job.result.at(job.batch, head)),
        masks_{job.bias.at(job.batch, head), job.keep.at(job.batch, head), job.options},
        scores_(scratch),
        keys_(scratch + ScratchLayout<int64_t>(kernels.lanes, job.depth, job.width).keys),
        values_(scratch + ScratchLayout<int64_t>(kernels.lanes, job.depth, job.width).values),
        is_packed_(job.queries > max_unpacked_queries || q_.column_stride != 1 ||
                   k_.column_stride != 1 || v_.column_stride != 1 ||
                   job.width % kernels.lanes != 0) {}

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
      if (is_packed_) pack(tile, count);
      for (int64_t i = 0; i < blocks; ++i) {
        const auto [begin, end] = ranges[i];
        if (begin >= tile + tile_keys || (end <= tile && job_.keys > 0)) continue;
        attend(first_block + i, &running_[i * block_queries],
               {tile, count, std::min(count, end - tile), begin >= tile});
      }
      tile += tile_keys;
    } while (tile < all.end);
    for (int64_t i = 0; i < blocks; ++i) normalize(first_block + i, &running_[i * block_queries]);
  }

 private:
  struct Tile {
    int64_t first = 0;
    int64_t packed = 0;  ///< How many keys are packed, and how many of those the block needs.
    int64_t needed = 0;
    bool is_first = false;  ///< For the block.
  };

  [[nodiscard]] int64_t rows_of(int64_t block) const {
    return std::min(block_queries, job_.queries - block * block_queries);
  }

  [[nodiscard]] Masks masks_from(int64_t row, int64_t key) const {
    return {from_corner(masks_.bias, row, key), from_corner(masks_.keep, row, key), masks_.options};
  }

  [[nodiscard]] float* result_row(int64_t row) const {
    return const_cast<float*>(result_.data) + row * result_.row_stride;
  }

  KeyRange needed_keys(int64_t block) {
    const KeyRange all{0, job_.keys};
    const bool is_masked = masks_.bias.data != nullptr || masks_.keep.data != nullptr;
    if (!is_masked || !is_packed_ || job_.keys < min_skipping_keys) return all;
    const int64_t row = block * block_queries;
    const KeyRange open = kernels_.open_keys(masks_from(row, 0), rows_of(block), job_.keys);
    if (open.begin < tile_keys && open.end == job_.keys) return all;
    // An infinity or a NaN reaches the result even from behind a mask.
    if (!is_moderate_) {
      is_moderate_ = kernels_.is_moderate(k_, job_.keys, job_.depth) &&
                     kernels_.is_moderate(v_, job_.keys, job_.width);
    }
    return *is_moderate_ &&
                   kernels_.is_moderate(from_corner(q_, row, 0), rows_of(block), job_.depth)
               ? open
               : all;
  }

  /// Visits the panels of `total` columns that hold the first `needed`.
  template <class Visit>
  void for_each_panel(int64_t total, int64_t needed, Visit visit) const {
    const int64_t width = kernels_.panel_width;
    for (int64_t column = 0; column < needed; column += width)
      visit(column, std::min(width, needed - column), padded(std::min(width, total - column)));
  }

  [[nodiscard]] int64_t padded(int64_t count) const {
    return (count + kernels_.lanes - 1) & -kernels_.lanes;
  }

  void pack(int64_t first, int64_t count) const {
    const MatrixView<float> transposed{k_.data, k_.column_stride, k_.row_stride};
    for_each_panel(count, count, [&](int64_t column, int64_t columns, int64_t stride) {
      kernels_.pack(from_corner(transposed, 0, first + column), job_.depth, columns,
                    keys_ + column * job_.depth, stride);
    });
    for_each_panel(job_.width, job_.width, [&](int64_t column, int64_t columns, int64_t stride) {
      kernels_.pack(from_corner(v_, first, column), count, columns, values_ + column * count,
                    stride);
    });
  }

  void score(int64_t row, int64_t rows, const Tile& tile, int64_t stride) const {
    if (!is_packed_) {
      for (int64_t i = 0; i < rows; ++i) {
        kernels_.score_keys(from_corner(q_, row + i, 0).data, from_corner(k_, tile.first, 0),
                            tile.needed, job_.depth, scores_ + i * stride);
      }
      return;
    }
    for_each_panel(tile.packed, tile.needed, [&](int64_t column, int64_t columns, int64_t step) {
      int64_t done = 0;
      do {
        kernels_.multiply({from_corner(q_, row, done), keys_ + column * job_.depth + done * step,
                           step, scores_ + column, stride, rows, padded(columns),
                           std::min(depth_block, job_.depth - done), done > 0});
        done += depth_block;
      } while (done < job_.depth);
    });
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
    for_each_panel(job_.width, job_.width, [&](int64_t column, int64_t columns, int64_t step) {
      const MatrixView<float> values = is_packed_
                                           ? MatrixView<float>{values_ + column * tile.packed, step}
                                           : from_corner(v_, tile.first, column);
      kernels_.multiply({{scores_, stride, 1},
                         values.data,
                         values.row_stride,
                         result_row(row) + column,
                         result_.row_stride,
                         rows,
                         columns,
                         tile.needed,
                         !tile.is_first});
    });
  }

  void normalize(int64_t block, const RunningSoftmax* running) const {
    const ScoreOptions& options = job_.options;
    const bool allows_no_weight = options.zero_masked || options.zero_nan || job_.keys == 0;
    std::array<float, block_queries> factors;
    for (int64_t i = 0; i < rows_of(block); ++i) {
      const float sum = running[i].sum;
      const bool is_dropped = sum == 0 ? allows_no_weight : options.zero_nan && std::isnan(sum);
      factors[i] = is_dropped ? 1 : 1 / sum;
    }
    kernels_.scale_rows(result_row(block * block_queries), result_.row_stride, rows_of(block),
                        job_.width, factors.data());
  }

  const Attention& job_;
  const Microkernels& kernels_;
  MatrixView<float> q_;
  MatrixView<float> k_;
  MatrixView<float> v_;
  MatrixView<float> result_;
  Masks masks_;
  float* scores_;
  float* keys_;
  float* values_;
  bool is_packed_;
  std::optional<bool> is_moderate_;  ///< Of the keys and values, once it matters.
  std::array<RunningSoftmax, max_blocks * block_queries> running_;
};

}  // namespace

sym::Expr attention_scratch_bytes(Isa isa, sym::Expr depth, sym::Expr width) {
  return ScratchLayout<sym::Expr>(lanes_of(isa), depth, width).end * size_of(DType::f32);
}

void run_attention(const Attention& job, const Workers& workers) {
  const int64_t heads = product_of(job.batch);
  const int64_t lanes = workers.microkernels.lanes;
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
    Share(job, workers.microkernels, task / shares,
          reinterpret_cast<float*>(workers.scratch_of(thread)))
        .run(first, blocks * (task % shares + 1) / shares - first);
  });
}

}  // namespace supple
