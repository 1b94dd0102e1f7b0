#include "kernels/conv/winograd.h"

#include <algorithm>
#include <atomic>

namespace supple {
namespace {

/// The channels whose filters are transformed at once.
constexpr int64_t transformed_channels = 64;

/// The floats from one point's matrix to the next. An odd number of lines spreads them over the
/// cache's sets.
int64_t point_stride(int64_t tiles, int64_t row_floats) {
  return (divide_up(tiles * row_floats, 16) | 1) * 16;
}

/// The tiles of all the images, in row-major order. A block's rows are tiles.
class Tiling {
 public:
  Tiling(const Convolution& job, const Cpu& cpu, int64_t side)
      : job_(job),
        cpu_(cpu),
        down_(job.windows.axes[1]),
        across_(job.windows.axes[2]),
        side_(side),
        outputs_(side - 2),
        rows_(divide_up(down_.output, outputs_)),
        columns_(divide_up(across_.output, outputs_)),
        channels_(job.windows.channels),
        row_floats_(round_up(channels_, cpu.kernels.lanes)),
        width_(cpu.kernels.panel_width),
        stored_(job.call->find(3)) {}

  [[nodiscard]] int64_t count() const { return job_.images * rows_ * columns_; }

  /// A block's tiles share each read of the filters, and their transforms stay in the level-2
  /// cache.
  [[nodiscard]] int64_t max_block_tiles() const {
    const int64_t fitting = level2_cache_bytes() * 5 / 8 / (side_ * side_ * channels_ * 4);
    return std::clamp(fitting, (stored_ != nullptr ? 2 : 5) * tile_rows,
                      (stored_ != nullptr ? 5 : 9) * tile_rows);
  }

  /// In products for each channel and filter.
  [[nodiscard]] int64_t cost() const {
    // Reading a weight from memory, or making one, takes as long as so many rows of products do.
    const int64_t rows = stored_ != nullptr ? std::max(count(), 2 * cpu_.kernels.lanes)
                                            : count() + 6 * divide_up(count(), max_block_tiles());
    return side_ * side_ * rows * 9 / 8;
  }

  /// Where each part of a thread's scratch memory starts, in floats. The inputs come first.
  struct Layout {
    int64_t input_stride;
    int64_t product_stride;
    int64_t products;
    int64_t filters;
    int64_t sums;  ///< Of a transient result: a line of pixels for each row of the tiles.
    int64_t end;
  };

  [[nodiscard]] Layout lay_out(int64_t tiles) const {
    Layout at{point_stride(tiles, row_floats_), point_stride(tiles, width_)};
    at.products = side_ * side_ * at.input_stride;
    at.filters = at.products + side_ * side_ * at.product_stride;
    at.sums = at.filters + (stored_ != nullptr ? 0 : side_ * transformed_channels * width_);
    at.end = at.sums + (is_transient() ? tiles * outputs_ * outputs_ * job_.filter_count : 0);
    return at;
  }

  /// Returns false, and runs no epilogue, if a sum is not finite.
  [[nodiscard]] bool compute(const ResultBlock& block, int thread, float* scratch) const {
    const Layout at = lay_out(block.rows());
    for_each_tile(block, [&](int64_t tile, const Corner& corner) {
      cpu_.kernels.transform_input(
          input_tile(corner, scratch + tile * row_floats_, at.input_stride));
    });
    const int64_t filters = job_.filter_count;
    const int64_t line_pixels = is_transient() ? block.rows() * outputs_ : across_.output;
    const auto sums_of = [&](int64_t tile, const Corner& corner) {
      return is_transient() ? scratch + at.sums + tile * outputs_ * filters
                            : job_.result + pixel_at(corner) * filters;
    };
    bool is_finite = true;
    for (int64_t column = block.column_begin; column < block.column_end; column += width_) {
      const int64_t columns = std::min(width_, block.column_end - column);
      multiply_points(block.rows(), column, columns, scratch, at);
      Finish finish = job_.finish;
      if (finish.bias != nullptr) finish.bias += column;
      for_each_tile(block, [&](int64_t tile, const Corner& corner) {
        is_finite &= cpu_.kernels.transform_output(
            {side_, scratch + at.products + tile * width_, at.product_stride, columns, finish,
             sums_of(tile, corner) + column, line_pixels * filters, filters,
             down_.output - corner.y, across_.output - corner.x});
      });
    }
    // The epilogue takes each run of pixels that the tiles cover.
    for (int64_t tile = block.row_begin; is_finite && tile < block.row_end;) {
      const Corner corner = corner_of(tile);
      const int64_t tiles = std::min(block.row_end - tile, columns_ - corner.x / outputs_);
      const int64_t length = std::min(tiles * outputs_, across_.output - corner.x);
      for (int64_t y = 0; y < std::min(outputs_, down_.output - corner.y); ++y) {
        const int64_t first = pixel_at(corner) + y * across_.output;
        job_.call->finish(
            {first, first + length, block.column_begin, block.column_end}, thread,
            sums_of(tile - block.row_begin, corner) + (y * line_pixels - first) * filters);
      }
      tile += tiles;
    }
    return is_finite;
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
  void for_each_tile(const ResultBlock& block, Visit visit) const {
    Corner corner = corner_of(block.row_begin);
    for (int64_t tile = 0; tile < block.rows(); ++tile) {
      visit(tile, corner);
      corner.x += outputs_;
      if (corner.x >= across_.output) corner = {corner.image, corner.y + outputs_, 0};
      if (corner.y >= down_.output) corner = {corner.image + 1, 0, 0};
    }
  }

  [[nodiscard]] bool is_transient() const { return job_.call->arguments().is_transient; }

  InputTile input_tile(const Corner& corner, float* to, int64_t stride) const {
    const Windows& windows = job_.windows;
    const int64_t y = corner.y - down_.before;
    const int64_t x = corner.x - across_.before;
    const int64_t offset = corner.image * windows.image_step + y * down_.step + x * across_.step;
    return {.side = side_,
            .x = static_cast<const std::byte*>(windows.x) + offset * size_of(windows.dtype),
            .dtype = windows.dtype,
            .row_step = down_.step,
            .column_step = across_.step,
            .top = -y,
            .bottom = down_.input - y,
            .left = -x,
            .right = across_.input - x,
            .channels = channels_,
            .to = to,
            .point_stride = stride};
  }

  /// At each point, multiplies the tiles' inputs with the panel of filters that starts at `column`.
  void multiply_points(int64_t tiles, int64_t column, int64_t columns, float* scratch,
                       const Layout& at) const {
    const auto multiply = [&](int64_t point, int64_t first, int64_t count, const float* filters) {
      const float* inputs = scratch + point * at.input_stride + first;
      gemm::multiply(
          {.lhs = {reinterpret_cast<const std::byte*>(inputs), DType::f32, row_floats_, 1},
           .rhs = {{reinterpret_cast<const std::byte*>(filters)},
                   &f32_weights,
                   count,
                   0,
                   stored_ != nullptr},
           .rows = tiles,
           .depth = count,
           .column_end = round_up(columns, cpu_.kernels.lanes),
           .sums = scratch + at.products + point * at.product_stride,
           .sums_stride = width_,
           .accumulate = first > 0},
          cpu_, nullptr);
    };
    if (stored_ != nullptr) {
      const float* filters = job_.call->data<float>(*stored_) + column * side_ * side_ * channels_;
      for (int64_t point = 0; point < side_ * side_; ++point)
        multiply(point, 0, channels_, filters + point * channels_ * width_);
      return;
    }
    const WeightFormat& format = *job_.filters.format;
    const std::byte* panel =
        job_.filters.matrix.data + column * job_.depth() * size_of(format.dtype);
    for (int64_t first = 0; first < channels_; first += transformed_channels) {
      const int64_t count = std::min(transformed_channels, channels_ - first);
      for (int64_t x = 0; x < side_; ++x) {
        gemm::kernels_for(format, cpu_)
            .transform_filters({side_, x, panel, channels_, first, count, scratch + at.filters});
        for (int64_t y = 0; y < side_; ++y)
          multiply(x * side_ + y, first, count, scratch + at.filters + y * count * width_);
      }
    }
  }

  const Convolution& job_;
  const Cpu& cpu_;
  const WindowAxis& down_;
  const WindowAxis& across_;
  int64_t side_;
  int64_t outputs_;  ///< Along each side of a tile.
  int64_t rows_;
  int64_t columns_;
  int64_t channels_;
  int64_t row_floats_;
  int64_t width_;
  const Operand* stored_;  ///< The transformed filters, if the plan holds them.
};

/// The quickest tiling, unless the direct method is quicker still.
std::optional<Tiling> best_tiling(const Convolution& job, const Cpu& cpu) {
  if (job.windows.channel_step != 1) return std::nullopt;
  if (const Operand* stored = job.call->find(3)) {
    const Tiling tiling(job, cpu, job.call->extent(*stored, 1) == 36 ? 6 : 4);
    const int64_t direct = job.taps() * std::max(job.pixels(), 2 * cpu.kernels.lanes);
    return tiling.cost() < direct ? std::optional(tiling) : std::nullopt;
  }
  if (job.call->attribute("transforms") == 0) return std::nullopt;
  const Tiling large(job, cpu, 6);
  const Tiling small(job, cpu, 4);
  const Tiling& tiling = large.cost() < small.cost() ? large : small;
  const TileKernel* kernel = gemm::direct_kernel(job.windows.dtype, *job.filters.format, cpu);
  const int64_t direct = job.taps() * job.pixels() / (kernel != nullptr ? kernel->speed : 1);
  return tiling.cost() < direct ? std::optional(tiling) : std::nullopt;
}

}  // namespace

int64_t winograd_scratch_bytes(const Convolution& job, const Cpu& cpu) {
  const std::optional<Tiling> tiling = best_tiling(job, cpu);
  return tiling ? tiling->lay_out(std::min(tiling->count(), tiling->max_block_tiles())).end * 4 : 0;
}

bool try_winograd(const Convolution& job, const Workers& workers) {
  const std::optional<Tiling> tiling = best_tiling(job, workers);
  if (!tiling) return false;
  const int threads = job.threads(workers);
  const int64_t tiles = tiling->count();
  const int64_t width = workers.kernels.panel_width;
  int64_t row_blocks = divide_up(tiles, tiling->max_block_tiles());
  // Threads that share tiles each transform them, but read only their own share of the filters.
  const bool shares_tiles = row_blocks % threads != 0 && tiles < 4 * tile_rows * threads;
  const int64_t column_blocks =
      shares_tiles ? std::min<int64_t>(divide_up(job.filter_count, width), threads) : 1;
  row_blocks = std::min(tiles, round_up(row_blocks, divide_up(threads, column_blocks)));
  std::atomic<bool> is_finite = true;
  gemm::for_each_block(1, {tiles, row_blocks}, {job.filter_count, column_blocks, width}, threads,
                       [&](int64_t /*matrix*/, const ResultBlock& block, int thread) {
                         auto* scratch = reinterpret_cast<float*>(workers.scratch_of(thread));
                         if (is_finite && !tiling->compute(block, thread, scratch))
                           is_finite = false;
                       });
  return is_finite;
}

}  // namespace supple
