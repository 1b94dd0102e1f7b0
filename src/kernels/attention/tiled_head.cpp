#include "kernels/attention/tiled_head.h"

#include <algorithm>
#include <utility>

#include "kernels/gemm/driver.h"

namespace supple {
namespace {

/// The scores of a block of queries with a tile of keys are made and used while they are in cache.
constexpr int64_t block_queries = 24;
constexpr int64_t tile_keys = gemm::depth_block;
/// The blocks that share one packing of each tile.
constexpr int64_t max_blocks = 32;
/// With fewer keys than this, looking for masked ones takes longer than it saves.
constexpr int64_t min_skipping_keys = 64;
/// For what one block and one tile need of a mask.
constexpr int64_t mask_bytes = block_queries * tile_keys * 4;

}  // namespace

/// Some blocks of one head's queries.
class TiledAttention::Share {
 public:
  Share(const TiledAttention& job, const Head& head, std::byte* scratch)
      : job_(job),
        cpu_(job.cpu_),
        kernels_(cpu_.kernels),
        head_(head),
        scratch_(scratch),
        scores_(reinterpret_cast<float*>(scratch + job.scores_start_)) {
    for (Matrix& bias : head_.masks.biases) drop_if_all(bias, [](float x) { return x == 0; });
    for (Matrix& keep : head_.masks.keeps)
      drop_if_all<std::uint8_t>(keep, [](std::uint8_t x) { return x != 0; });
  }

  void run(int64_t first_block, int64_t blocks) {
    std::array<KeyRange, max_blocks> ranges;
    KeyRange all{head_.keys, 0};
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
        if (begin >= tile + tile_keys || (end <= tile && head_.keys > 0)) continue;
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
    return std::min(block_queries, head_.queries - block * block_queries);
  }

  [[nodiscard]] int64_t place_of(int64_t row) const {
    return head_.places != nullptr ? head_.places[row] - head_.places[0] : row;
  }

  /// A mask that is the same for each query, as padding is, often hides none of these keys.
  template <class Element = float, class Test>
  void drop_if_all(Matrix& mask, Test is_neutral) const {
    if (mask.data == nullptr || mask.row_stride != 0) return;
    const Element* row = mask.as<Element>().data;
    for (int64_t key = 0; key < head_.keys; ++key) {
      if (!is_neutral(row[place_of(key) * mask.column_stride])) return;
    }
    mask = {};
  }

  /// Copies the part of a mask that some rows and a tile need to `room`, and moves that on.
  template <class Element>
  void gather(MatrixView<Element>& mask, int64_t first_row, int64_t rows, const Tile& tile,
              std::byte*& room) const {
    if (mask.data == nullptr) return;
    auto* const to = reinterpret_cast<Element*>(std::exchange(room, room + mask_bytes));
    for (int64_t row = 0; row < (mask.row_stride == 0 ? 1 : rows); ++row) {
      const Element* from = mask.data + place_of(first_row + row) * mask.row_stride;
      for (int64_t key = 0; key < tile.needed; ++key)
        to[row * tile_keys + key] = from[place_of(tile.first + key) * mask.column_stride];
    }
    mask = {to, mask.row_stride == 0 ? 0 : tile_keys, 1};
  }

  [[nodiscard]] Masks masks_of(int64_t row, int64_t rows, const Tile& tile) const {
    if (head_.places == nullptr) return head_.masks.from(row, tile.first, job_.options_);
    Masks masks = head_.masks.from(0, 0, job_.options_);
    std::byte* room = scratch_ + job_.masks_start_;
    for (auto& bias : masks.biases) gather(bias, row, rows, tile, room);
    for (auto& keep : masks.keeps) gather(keep, row, rows, tile, room);
    return masks;
  }

  [[nodiscard]] float* result_row(int64_t row) const {
    return const_cast<float*>(head_.result.as<float>().data) + row * head_.result.row_stride;
  }

  KeyRange needed_keys(int64_t block) {
    const KeyRange all{0, head_.keys};
    const bool is_masked = std::ranges::any_of(head_.masks.biases, &Matrix::data) ||
                           std::ranges::any_of(head_.masks.keeps, &Matrix::data);
    if (!is_masked || head_.places != nullptr || head_.keys < min_skipping_keys) return all;
    const int64_t row = block * block_queries;
    const KeyRange open = kernels_.open_keys(masks_of(row, 0, {}), rows_of(block), head_.keys);
    if (open.begin < tile_keys && open.end == head_.keys) return all;
    // An infinity or a NaN reaches the result even from behind a mask.
    const auto is_moderate = [&](const Matrix& matrix, int64_t rows, int64_t columns) {
      return kernels_.is_moderate(matrix.as<void>(), matrix.dtype, rows, columns);
    };
    if (!is_moderate_)
      is_moderate_ = is_moderate(head_.k, head_.keys, job_.depth_) &&
                     is_moderate(head_.v, head_.keys, job_.width_);
    return *is_moderate_ && is_moderate(head_.q.from(row, 0), rows_of(block), job_.depth_) ? open
                                                                                           : all;
  }

  [[nodiscard]] int64_t padded(int64_t count) const {
    return (count + kernels_.lanes - 1) & -kernels_.lanes;
  }

  void take_tile(int64_t first, int64_t count) {
    keys_ = gemm::pack(head_.k.from(first, 0).transposed(),
                       gemm::format_for(head_.q, head_.k.dtype, job_.depth_, cpu_), job_.depth_,
                       count, scratch_ + job_.keys_start_, cpu_, scratch_);
    values_ = gemm::pack(head_.v.from(first, 0), f32_weights, count, job_.width_,
                         scratch_ + job_.values_start_, cpu_, scratch_);
  }

  void score(int64_t row, int64_t rows, const Tile& tile, int64_t stride) const {
    gemm::multiply({.lhs = head_.q.from(row, 0),
                    .rhs = keys_,
                    .rows = rows,
                    .depth = job_.depth_,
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
    kernels_.softmax({scores_, stride, rows, tile.needed, masks_of(row, rows, tile), running,
                      corrections.data()});
    if (!tile.is_first)
      kernels_.scale_rows(result_row(row), head_.result.row_stride, rows, job_.width_,
                          corrections.data());
    gemm::multiply({.lhs = {scratch_ + job_.scores_start_, DType::f32, stride, 1},
                    .rhs = values_,
                    .rows = rows,
                    .depth = tile.needed,
                    .column_end = job_.width_,
                    .sums = result_row(row),
                    .sums_stride = head_.result.row_stride,
                    .accumulate = !tile.is_first},
                   cpu_, scratch_);
  }

  void normalize(int64_t block, const RunningSoftmax* running) const {
    std::array<float, block_queries> factors;
    for (int64_t i = 0; i < rows_of(block); ++i)
      factors[i] = softmax_factor(running[i].sum, head_.keys, job_.options_);
    kernels_.scale_rows(result_row(block * block_queries), head_.result.row_stride, rows_of(block),
                        job_.width_, factors.data());
  }

  const TiledAttention& job_;
  const Cpu& cpu_;
  const Microkernels& kernels_;
  Head head_;
  std::byte* scratch_;
  float* scores_;
  gemm::RightOperand keys_;  ///< Of the current tile, as are the values.
  gemm::RightOperand values_;
  std::optional<bool> is_moderate_;  ///< Of the keys and values, once it matters.
  std::array<RunningSoftmax, max_blocks * block_queries> running_;
};

TiledAttention::TiledAttention(const Invocation& call, const Cpu& cpu)
    : cpu_(cpu),
      options_(score_options(call)),
      depth_(call.extent(call.operand(0), -1)),
      width_(call.extent(call.operand(2), -1)),
      scores_start_(gemm::scratch_bytes(cpu)),
      keys_start_(scores_start_ + block_queries * (tile_keys + cpu.kernels.lanes) * 4),
      values_start_(keys_start_ + tile_keys * depth_ * 4),
      masks_start_(values_start_ + tile_keys * (width_ + cpu.kernels.lanes) * 4) {}

int64_t TiledAttention::scratch_bytes(bool has_places) const {
  return masks_start_ + (has_places ? 4 * mask_bytes : 0);
}

double TiledAttention::work(int64_t queries, int64_t keys) const {
  // Packing a head costs about as much as 16 queries, and the softmax as much as 32 columns.
  return static_cast<double>(queries + 16) *
         static_cast<double>(divide_up(keys, cpu_.kernels.lanes) * (depth_ + width_ + 32));
}

int64_t TiledAttention::shares(int64_t queries, int64_t heads, int threads) {
  // A head is shared out only when there are too few to go round, as each share packs it again.
  const int64_t blocks = divide_up(queries, block_queries);
  return std::clamp(threads == 1 ? 1 : divide_up(4L * threads, heads),
                    divide_up(blocks, max_blocks), blocks);
}

void TiledAttention::attend(const Head& head, int64_t share, int64_t shares,
                            std::byte* scratch) const {
  const int64_t blocks = divide_up(head.queries, block_queries);
  const int64_t first = blocks * share / shares;
  const int64_t count = blocks * (share + 1) / shares - first;
  if (count > 0) Share(*this, head, scratch).run(first, count);
}

}  // namespace supple
