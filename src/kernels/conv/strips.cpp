#include "kernels/conv/strips.h"

#include <algorithm>

namespace supple {
namespace {

/// A shorter row of the result has too few tiles to repay the copy.
constexpr int64_t min_strip_pixels = 4 * tile_rows;

/// The inputs along a row that so many neighbouring windows cover.
int64_t span_of(const WindowAxis& across, int64_t pixels) {
  return (pixels - 1) * across.stride + (across.size - 1) * across.dilation + 1;
}

/// Writes a strip for each line of the window and each channel, `pitch` floats apart.
void copy_strips(const Windows& windows, int64_t first_pixel, int64_t pixels, float* to,
                 int64_t pitch) {
  const WindowAxis& down = windows.axes[1];
  const WindowAxis& across = windows.axes[2];
  const int64_t row = first_pixel / across.output;
  const int64_t left = first_pixel % across.output * across.stride - across.before;
  const int64_t span = span_of(across, pixels);
  const float* image =
      static_cast<const float*>(windows.x) + row / down.output * windows.image_step;
  for (int64_t line = 0; line < down.size; ++line) {
    const int64_t y = row % down.output * down.stride + line * down.dilation - down.before;
    const int64_t begin = std::clamp<int64_t>(-left, 0, span);
    const int64_t end =
        y >= 0 && y < down.input ? std::clamp(across.input - left, begin, span) : begin;
    for (int64_t channel = 0; channel < windows.channels; ++channel, to += pitch) {
      std::fill(to, to + begin, 0.0F);
      if (begin < end) {
        std::copy_n(image + channel * windows.channel_step + y * down.step + left + begin,
                    end - begin, to + begin);
      }
      std::fill(to + end, to + span, 0.0F);
    }
  }
}

}  // namespace

bool suits_strips(const Convolution& job) {
  const auto& [deep, down, across] = job.windows.axes;
  const int64_t channels = job.windows.channels;
  const bool is_flat = deep.input == 1 && deep.output == 1 && deep.size == 1 && deep.before == 0;
  const bool has_f32_filters = job.filters.format != nullptr
                                   ? job.filters.format == &f32_weights
                                   : job.filters.matrix.dtype == DType::f32;
  return channels < min_vector_channels && job.groups == 1 && is_flat && across.step == 1 &&
         job.windows.dtype == DType::f32 && has_f32_filters && job.depth() > 0 &&
         across.output >= min_strip_pixels && across.dilation <= across.input &&
         across.stride < across.size &&
         (job.depth() + down.size * channels * span_of(across, max_block_pixels)) * 4 <=
             patch_bytes;
}

void convolve_strips(const Convolution& job, const ResultBlock& block, float* origin,
                     const Cpu& cpu, std::byte* scratch) {
  const WindowAxis& across = job.windows.axes[2];
  const int64_t channels = job.windows.channels;
  const int64_t pitch = span_of(across, max_block_pixels);
  auto* const offsets = reinterpret_cast<std::int32_t*>(scratch + gemm::scratch_bytes(cpu));
  std::int32_t* next = offsets;
  for (int64_t line = 0; line < job.windows.axes[1].size; ++line) {
    for (int64_t tap = 0; tap < across.size; ++tap) {
      for (int64_t strip = line * channels; strip < (line + 1) * channels; ++strip)
        *next++ = static_cast<std::int32_t>(strip * pitch + tap * across.dilation);
    }
  }
  auto* const strips = reinterpret_cast<float*>(next);
  gemm::RightOperand filters = job.filters;
  filters.is_streamed = false;
  for (int64_t pixel = block.row_begin; pixel < block.row_end;) {
    const int64_t count = std::min(block.row_end - pixel, across.output - pixel % across.output);
    copy_strips(job.windows, pixel, count, strips, pitch);
    gemm::multiply({.lhs = {reinterpret_cast<std::byte*>(strips), DType::f32, across.stride, 0},
                    .term_offsets = offsets,
                    .rhs = filters,
                    .rows = count,
                    .depth = job.depth(),
                    .column_begin = block.column_begin,
                    .column_end = block.column_end,
                    .sums = origin + pixel * job.filter_count,
                    .sums_stride = job.filter_count,
                    .finish = &job.finish},
                   cpu, scratch);
    pixel += count;
  }
}

}  // namespace supple
