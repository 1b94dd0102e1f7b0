#include "kernels/conv/winograd.h"

#include <algorithm>
#include <atomic>

#include "base/thread_pool.h"

namespace supple {
namespace {

/// A block's tiles share each read of the filters, and their transforms stay in the level-2 cache.
int64_t max_block_tiles(int64_t side, int64_t channels) {
  const int64_t fitting = level2_cache_bytes() * 5 / 8 / (side * side * channels * 4);
  return std::clamp(fitting, 2 * tile_rows, 5 * tile_rows);
}

/// The floats from one point's matrix to the next. An odd number of lines spreads them over the
/// cache's sets.
int64_t point_stride(int64_t tiles, int64_t row_floats) {
  return (divide_up(tiles * row_floats, 16) | 1) * 16;
}

/// The tiles of all the images, in row-major order.
class Tiling {
 public:
  explicit Tiling(const Convolution& job)
      : job_(job),
        down_(job.windows.axes[1]),
        across_(job.windows.axes[2]),
        outputs_(job.tile_side - 2),
        rows_(divide_up(down_.output, outputs_)),
        columns_(divide_up(across_.output, outputs_)) {}

  [[nodiscard]] int64_t count() const { return job_.images * rows_ * columns_; }

  /// A block's rows are tiles.
  [[nodiscard]] bool compute(const Microkernels& kernels, const KernelRange& block) const {
    const int64_t tiles = block.row_end - block.row_begin;
    const int64_t channels = job_.windows.channels;
    const int64_t points = job_.tile_side * job_.tile_side;
    const int64_t width = kernels.panel_width;
    const int64_t row_floats = round_up(channels, kernels.lanes);
    const int64_t input_stride = point_stride(tiles, row_floats);
    const int64_t product_stride = point_stride(tiles, width);
    auto* const inputs = static_cast<float*>(block.scratch);
    float* const products = inputs + points * input_stride;
    for_each_tile(block, [&](int64_t tile, const Corner& corner) {
      kernels.transform_input(input_tile(corner, inputs + tile * row_floats, input_stride));
    });
    bool is_finite = true;
    for (int64_t column = block.column_begin; column < block.column_end; column += width) {
      const int64_t columns = std::min(width, block.column_end - column);
      const float* filters = job_.transformed + column * points * channels;
      for (int64_t point = 0; point < points; ++point) {
        for (int64_t done = 0; done < channels; done += depth_block) {
          const int64_t depth = std::min(depth_block, channels - done);
          kernels.multiply({.a = {inputs + point * input_stride + done, row_floats, 1},
                            .b = filters,
                            .b_stride = width,
                            .c = products + point * product_stride,
                            .c_stride = width,
                            .rows = tiles,
                            .columns = round_up(columns, kernels.lanes),
                            .depth = depth,
                            .accumulate = done > 0,
                            .next_b = filters + depth * width});
          filters += depth * width;
        }
      }
      for_each_tile(block, [&](int64_t tile, const Corner& corner) {
        is_finite &=
            kernels.transform_output({job_.tile_side, products + tile * width, product_stride,
                                      columns, from_column(job_.finish, column),
                                      job_.result + pixel_at(corner) * job_.filter_count + column,
                                      across_.output * job_.filter_count, job_.filter_count,
                                      down_.output - corner.y, across_.output - corner.x});
      });
    }
    return is_finite;
  }

  /// Calls `visit` on each run of pixels that the block's tiles cover.
  void for_each_run(const KernelRange& block, FunctionRef<void(KernelRange)> visit) const {
    for (int64_t tile = block.row_begin; tile < block.row_end;) {
      const Corner corner = corner_of(tile);
      const int64_t tiles = std::min(block.row_end - tile, columns_ - corner.x / outputs_);
      const int64_t length = std::min(tiles * outputs_, across_.output - corner.x);
      for (int64_t y = 0; y < std::min(outputs_, down_.output - corner.y); ++y) {
        const int64_t first = pixel_at(corner) + y * across_.output;
        visit({first, first + length, block.column_begin, block.column_end, block.scratch});
      }
      tile += tiles;
    }
  }

 private:
  /// A tile's first output.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  [[nodiscard]] Corner corner_of(int64_t tile) const {
    return {tile / columns_ / rows_, tile / columns_ % rows_ * outputs_,
            tile % columns_ * outputs_};
  }

  [[nodiscard]] int64_t pixel_at(const Corner& corner) const {
    return (corner.image * down_.output + corner.y) * across_.output + corner.x;
  }

  template <class Visit>
  void for_each_tile(const KernelRange& block, Visit visit) const {
    Corner corner = corner_of(block.row_begin);
    for (int64_t tile = 0; tile < block.row_end - block.row_begin; ++tile) {
      visit(tile, corner);
      corner.x += outputs_;
      if (corner.x >= across_.output) corner = {corner.image, corner.y + outputs_, 0};
      if (corner.y >= down_.output) corner = {corner.image + 1, 0, 0};
    }
  }

  InputTile input_tile(const Corner& corner, float* to, int64_t stride) const {
    const Windows& windows = job_.windows;
    const int64_t y = corner.y - down_.before;
    const int64_t x = corner.x - across_.before;
    return {.side = job_.tile_side,
            .x = windows.x + corner.image * windows.image_step + y * down_.step + x * across_.step,
            .row_step = down_.step,
            .column_step = across_.step,
            .top = -y,
            .bottom = down_.input - y,
            .left = -x,
            .right = across_.input - x,
            .channels = windows.channels,
            .to = to,
            .point_stride = stride};
  }

  const Convolution& job_;
  const WindowAxis& down_;
  const WindowAxis& across_;
  int64_t outputs_;  ///< Along each side of a tile.
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

int64_t winograd_scratch_bytes(Isa isa, int64_t side, int64_t channels) {
  const int64_t tiles = max_block_tiles(side, channels);
  return side * side * size_of(DType::f32) *
         (point_stride(tiles, round_up(channels, lanes_of(isa))) +
          point_stride(tiles, panel_width_of(isa)));
}

bool prefers_winograd(const Convolution& job, const Microkernels& microkernels) {
  if (job.transformed == nullptr || job.windows.channel_step != 1) return false;
  // Reading a weight from memory takes as long as this many rows of products with it do.
  const int64_t read_rows = 2 * microkernels.lanes;
  return job.tile_side * job.tile_side * std::max(Tiling(job).count(), read_rows) * 9 / 8 <
         job.taps() * std::max(job.pixels(), read_rows);
}

bool try_winograd(const Convolution& job, const Workers& workers,
                  FunctionRef<void(KernelRange)> finish) {
  const Microkernels& kernels = workers.microkernels;
  const Tiling tiling(job);
  const int threads = threads_for(job, workers);
  const int64_t tiles = tiling.count();
  const int64_t panels = divide_up(job.filter_count, kernels.panel_width);
  int64_t row_blocks = divide_up(tiles, max_block_tiles(job.tile_side, job.windows.channels));
  // Threads that share tiles each transform them, but read only their own share of the filters.
  const bool shares_tiles = row_blocks % threads != 0 && tiles < 4 * tile_rows * threads;
  const int64_t column_blocks = shares_tiles ? std::min<int64_t>(panels, threads) : 1;
  row_blocks = std::min(tiles, round_up(row_blocks, divide_up(threads, column_blocks)));
  const auto first_column = [&](int64_t block) {
    return std::min(panels * block / column_blocks * kernels.panel_width, job.filter_count);
  };
  std::atomic<bool> is_finite = true;
  parallel_for(row_blocks * column_blocks, threads, [&](int64_t task, int thread) {
    const int64_t row_block = task % row_blocks;
    const KernelRange block{tiles * row_block / row_blocks, tiles * (row_block + 1) / row_blocks,
                            first_column(task / row_blocks), first_column(task / row_blocks + 1),
                            workers.scratch_of(thread)};
    if (is_finite && tiling.compute(kernels, block)) return tiling.for_each_run(block, finish);
    is_finite = false;
  });
  return is_finite;
}

}  // namespace supple
