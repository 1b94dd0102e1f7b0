// `filter_gradients` on a CPU: the transposed windows times the gradient of the result. A task has
// some channels, some filters and one share of the pixels. It copies out a block of windows at a
// time, so they stay in cache.
#include <algorithm>

#include "base/thread_pool.h"
#include "kernels/conv/convolution.h"
#include "kernels/table.h"

namespace supple {
namespace {

constexpr int64_t max_task_filters = 256;

class FilterGradients {
 public:
  FilterGradients(const Invocation& call, const Cpu& cpu)
      : call_(call),
        cpu_(cpu),
        groups_(static_cast<int64_t>(call.attribute("groups"))),
        parts_(call.extent(call.result(), 0)),
        filters_(call.extent(call.result(), 1) / groups_),
        channels_(call.extent(call.result(), 2)),
        pixels_(call.matrix_count(call.operand(1)) * call.extent(call.operand(1), -2)) {
    for (int64_t axis = 3; axis < std::ssize(call.result().shape); ++axis)
      taps_ *= call.extent(call.result(), axis);
    const int64_t fitting = std::max<int64_t>(gemm::depth_block / taps_, 1);
    const int64_t unit = fitting >= 16 ? 16 : 1;
    channel_cut_ = {channels_, divide_up(channels_, fitting / unit * unit), unit};
    filter_cut_ = {filters_, divide_up(filters_, max_task_filters), cpu.kernels.panel_width};
  }

  /// After the driver's, it holds the windows and then the sums.
  [[nodiscard]] int64_t scratch_bytes() const {
    return gemm::scratch_bytes(cpu_) + patch_bytes +
           std::max(taps_, gemm::depth_block) * sums_stride * 4;
  }

  void run(const Workers& workers) const {
    const int threads =
        gemm::threads_for_products(groups_, taps_ * channels_, filters_, pixels_, workers);
    gemm::for_each_block(parts_ * groups_, channel_cut_, filter_cut_, threads,
                         [&](int64_t matrix, const ResultBlock& block, int thread) {
                           compute(matrix / groups_, matrix % groups_, block,
                                   workers.scratch_of(thread));
                         });
  }

 private:
  /// The extra line spreads the rows over the cache's sets.
  static constexpr int64_t sums_stride = max_task_filters + 16;

  /// The block's rows are channels of the group, and its columns are filters.
  void compute(int64_t part, int64_t group, const ResultBlock& block, std::byte* scratch) const {
    Windows windows = windows_of(call_, call_.operand(1));
    windows.x = static_cast<const float*>(windows.x) +
                (group * channels_ + block.row_begin) * windows.channel_step;
    windows.channels = block.rows();
    const int64_t terms = taps_ * block.rows();
    const int64_t columns = block.column_end - block.column_begin;
    const int64_t first_filter = group * filters_ + block.column_begin;
    const Matrix gradient{call_.data(call_.operand(1)), DType::f32, groups_ * filters_, 1};
    std::byte* const patches = scratch + gemm::scratch_bytes(cpu_);
    auto* const sums = reinterpret_cast<float*>(patches + patch_bytes);
    const int64_t first = pixels_ * part / parts_;
    const int64_t count = pixels_ * (part + 1) / parts_ - first;
    const Cut pixels{count, divide_up(count, max_block_pixels)};
    if (count == 0) std::fill_n(sums, terms * sums_stride, 0.0F);
    for (int64_t piece = 0; piece < pixels.parts; ++piece) {
      const int64_t pixel = first + pixels.start(piece);
      const int64_t depth = pixels.start(piece + 1) - pixels.start(piece);
      for (int64_t term = 0; term < terms; term += gemm::depth_block) {
        const int64_t rows = std::min(gemm::depth_block, terms - term);
        const Matrix lhs = patches_of(windows, cpu_.kernels, {pixel, depth, term, rows, patches});
        gemm::multiply({.lhs = lhs.transposed(),
                        .rhs = {gradient.from(pixel, first_filter)},
                        .rows = rows,
                        .depth = depth,
                        .column_end = columns,
                        .sums = sums + term * sums_stride,
                        .sums_stride = sums_stride,
                        .accumulate = piece > 0},
                       cpu_, scratch);
      }
    }
    float* const result =
        call_.data<float>(call_.result()) +
        ((part * groups_ * filters_ + first_filter) * channels_ + block.row_begin) * taps_;
    write(sums, block.rows(), columns, result, reinterpret_cast<float*>(patches));
  }

  /// The sums have a row for each tap and channel, and the result one for each filter. A few
  /// filters at a time are turned round in `room`.
  void write(const float* sums, int64_t channels, int64_t filters, float* to, float* room) const {
    constexpr int64_t turned = 16;
    constexpr int64_t room_stride = gemm::depth_block + 16;
    const auto turn = gemm::kernels_for(f32_weights, cpu_).pack;
    // With more taps than that, there is one channel.
    const int64_t most_taps = gemm::depth_block / channels;
    for (int64_t first = 0; first < filters; first += turned) {
      const int64_t count = std::min(turned, filters - first);
      for (int64_t tap = 0; tap < taps_; tap += most_taps) {
        const int64_t taps = std::min(most_taps, taps_ - tap);
        turn({sums + tap * channels * sums_stride + first, 1, sums_stride}, count, taps * channels,
             room, room_stride);
        for (int64_t filter = 0; filter < count; ++filter) {
          float* const row = to + (first + filter) * channels_ * taps_ + tap;
          const float* const from = room + filter * room_stride;
          for (int64_t i = 0; i < channels * taps; i += 16)
            __builtin_prefetch(row + 2 * channels_ * taps_ + i, 1);
          for (int64_t i = 0; i < taps; ++i) {
#pragma GCC unroll 8
            for (int64_t c = 0; c < channels; ++c) row[c * taps_ + i] = from[i * channels + c];
          }
        }
      }
    }
  }

  const Invocation& call_;
  const Cpu& cpu_;
  int64_t groups_;
  int64_t parts_;
  int64_t filters_;  ///< Of a group, as are the channels.
  int64_t channels_;
  int64_t pixels_;
  int64_t taps_ = 1;
  Cut channel_cut_;
  Cut filter_cut_;
};

}  // namespace

extern const CpuKernel filter_gradients_on_cpu = {
    .run = [](const Invocation& call,
              const Workers& workers) { FilterGradients(call, workers).run(workers); },
    .scratch_bytes = [](const Invocation& call,
                        const Cpu& cpu) { return FilterGradients(call, cpu).scratch_bytes(); }};

}  // namespace supple
