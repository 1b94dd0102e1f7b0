#include "kernels/conv/convolution.h"

#include <algorithm>
#include <ranges>

#include "kernels/gemm/matmul.h"
#include "base/thread_pool.h"
#include "kernels/conv/winograd.h"

namespace supple {
namespace {

/// The pixels whose windows are copied out at once, and the columns that one task may have.
constexpr int64_t max_block_pixels = 120;
constexpr int64_t max_block_columns = 512;
/// A line of patches is a little longer than its contents, which spreads lines over the cache's
/// sets and leaves room for the end of a vector.
constexpr int64_t patch_floats = (max_block_pixels + 24) * (depth_block + 16);
constexpr int64_t depthwise_block_floats = 1 << 14;

/// Whether the input is already a matrix with a row for each window.
bool needs_no_copy(const Convolution& job) {
  int64_t step = job.windows.axes[2].step;
  for (const WindowAxis& axis : job.windows.axes | std::views::reverse) {
    const bool is_identity = axis.size == 1 && axis.stride == 1 && axis.before == 0;
    if (!is_identity || axis.output != axis.input || (axis.input > 1 && axis.step != step))
      return false;
    step *= axis.input;
  }
  return job.windows.channel_step == 1 && (job.images == 1 || job.windows.image_step == step);
}

/// A part of the matrix that has each window of one group as a row.
MatrixView<float> patches_of(const Windows& windows, const Microkernels& kernels, Patches patches) {
  if (windows.channel_step == 1 && windows.channels >= min_vector_channels) {
    patches.stride = round_up(patches.terms, 32) + 16;
    kernels.gather_rows(windows, patches);
    return {patches.to, patches.stride, 1};
  }
  patches.stride = max_block_pixels + 24;
  kernels.gather_columns(windows, patches);
  return {patches.to, 1, patches.stride};
}

/// The block lies within one group.
void multiply_patches(const Convolution& job, const Microkernels& kernels,
                      const KernelRange& block) {
  const int64_t width = kernels.panel_width;
  const int64_t depth = job.depth();
  Windows windows = job.windows;
  windows.channels /= job.groups;
  windows.x += block.column_begin / (job.filter_count / job.groups) * windows.channels *
               windows.channel_step;
  const bool in_place = needs_no_copy(job);
  const bool is_large = depth * job.filter_count * 64 > level2_cache_bytes();
  auto* const panel = static_cast<float*>(block.scratch);
  PanelProduct product{
      .b_stride = width, .c_stride = job.filter_count, .rows = block.row_end - block.row_begin};
  int64_t done = 0;
  do {
    product.depth = std::min(depth_block, depth - done);
    product.accumulate = done > 0;
    if (in_place) {
      product.a = from_corner<float>({windows.x, windows.axes[2].step, 1}, block.row_begin, done);
    } else if (depth > 0) {
      product.a = patches_of(
          windows, kernels,
          {block.row_begin, product.rows, done, product.depth, panel + depth_block * width});
    }
    for (int64_t column = block.column_begin; column < block.column_end; column += width) {
      product.columns = std::min(width, block.column_end - column);
      product.c = job.result + block.row_begin * job.filter_count + column;
      if (job.is_packed) {
        const auto panel_at = [&](int64_t first, int64_t term) {
          return job.filters.data + first * depth + term * width;
        };
        product.b = panel_at(column, done);
        const float* next = column + width < block.column_end
                                ? panel_at(column + width, done)
                                : panel_at(block.column_begin, done + product.depth);
        product.next_b = is_large ? next : nullptr;
      } else {
        product.b_stride = round_up(product.columns, kernels.lanes);
        kernels.pack(from_corner(job.filters, done, column), product.depth, product.columns, panel,
                     product.b_stride);
        product.b = panel;
      }
      const Finish finish = from_column(job.finish, column);
      product.finish = done + product.depth == depth ? &finish : nullptr;
      kernels.multiply(product);
    }
    done += product.depth;
  } while (done < depth);
}

/// How the result is cut into tasks.
struct Blocks {
  int64_t row_blocks = 1;
  int64_t column_blocks = 1;  ///< 1 if there are several groups.
};

Blocks count_blocks(const Convolution& job, int64_t panels, int64_t panel_width, int threads) {
  const int64_t pixels = job.pixels();
  if (job.is_depthwise) {
    const int64_t blocks = divide_up(pixels * job.filter_count, depthwise_block_floats);
    return {std::min(pixels, round_up(blocks, threads))};
  }
  Blocks blocks{divide_up(pixels, max_block_pixels),
                divide_up(panels * panel_width, max_block_columns)};
  if (job.groups > 1) {
    blocks = {std::min(pixels, round_up(blocks.row_blocks, threads))};
  } else if (blocks.row_blocks < threads && (panels >= 2L * threads || pixels <= 2 * tile_rows)) {
    // The filters are the larger operand, so each thread should read only its share.
    const int64_t wanted = divide_up(threads, blocks.row_blocks);
    blocks.column_blocks = std::min(panels, round_up(blocks.column_blocks, wanted));
  } else {
    blocks.row_blocks = std::min(pixels, round_up(blocks.row_blocks, threads));
  }
  return blocks;
}

}  // namespace

sym::Expr convolution_scratch_bytes(Isa isa, sym::Expr taps) {
  return sym::max(matmul_scratch_bytes(isa) + patch_floats * size_of(DType::f32),
                  taps * static_cast<int64_t>(sizeof(Tap)));
}

int threads_for(const Convolution& job, const Workers& workers) {
  return threads_for_products(1, job.pixels(), job.filter_count, job.depth(), workers);
}

void convolve_block(const Convolution& job, const Microkernels& kernels, const KernelRange& block,
                    int64_t ring_rows) {
  const int64_t pixels = block.row_end - block.row_begin;
  if (job.is_depthwise) {
    kernels.depthwise(
        job.windows,
        {job.filters.data, job.filters.row_stride, job.finish, block.row_begin, pixels, ring_rows,
         job.result + block.row_begin * job.filter_count, static_cast<Tap*>(block.scratch)});
    return;
  }
  const int64_t parts = divide_up(pixels, max_block_pixels);
  for (int64_t part = 0; part < parts; ++part) {
    KernelRange piece = block;
    piece.row_begin = block.row_begin + pixels * part / parts;
    piece.row_end = block.row_begin + pixels * (part + 1) / parts;
    multiply_patches(job, kernels, piece);
  }
}

void run_convolution(const Convolution& job, const Workers& workers,
                     FunctionRef<void(KernelRange)> finish) {
  const Microkernels& kernels = workers.microkernels;
  if (prefers_winograd(job, kernels) && try_winograd(job, workers, finish)) return;
  const int threads = threads_for(job, workers);
  const int64_t groups = job.is_depthwise ? 1 : job.groups;
  const int64_t columns = job.filter_count / groups;
  const int64_t panels = divide_up(columns, kernels.panel_width);
  const Blocks blocks = count_blocks(job, panels, kernels.panel_width, threads);
  const int64_t pixels = job.pixels();
  const auto first_column = [&](int64_t block) {
    return std::min(panels * block / blocks.column_blocks * kernels.panel_width, columns);
  };
  parallel_for(blocks.row_blocks * blocks.column_blocks, threads, [&](int64_t task, int thread) {
    const int64_t row_block = task / blocks.column_blocks;
    const int64_t column_block = task % blocks.column_blocks;
    KernelRange block{pixels * row_block / blocks.row_blocks,
                      pixels * (row_block + 1) / blocks.row_blocks, 0, 0,
                      workers.scratch_of(thread)};
    for (int64_t group = 0; group < groups; ++group) {
      block.column_begin = group * columns + first_column(column_block);
      block.column_end = group * columns + first_column(column_block + 1);
      convolve_block(job, kernels, block);
    }
    if (groups > 1) block.column_begin = 0;
    finish(block);
  });
}

}  // namespace supple
