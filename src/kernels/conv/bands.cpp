// Running a depthwise convolution and its neighbours a few rows at a time, so that the wide
// tensors between them never leave the cache.
#include <algorithm>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/conv/convolution.h"

namespace supple {
namespace {

/// A band has about this many pixels, so that its products have rows enough to reuse the filters.
constexpr int64_t band_pixels = 48;
/// A share computes again the rows above its first band, so it has many rows of its own.
constexpr int64_t min_share_rows = 14;

class Bands {
 public:
  Bands(std::span<const Convolution> jobs, const Cpu& cpu)
      : jobs_(jobs),
        middle_(jobs[0].is_depthwise ? 0 : 1),
        down_(jobs[middle_].windows.axes[1]),
        across_(jobs[middle_].windows.axes[2]),
        channels_(jobs[middle_].filter_count),
        band_rows_(std::min(divide_up(band_pixels, across_.output), down_.output)),
        ring_rows_((band_rows_ - 1) * down_.stride + (down_.size - 1) * down_.dilation + 1) {
    for (const Convolution& job : jobs_)
      ring_start_ = std::max(ring_start_, aligned_size(block_scratch_bytes(job, cpu)));
  }

  /// Scratch memory holds the convolutions' own, the ring, and a band of the depthwise result.
  [[nodiscard]] int64_t scratch_bytes() const {
    return band_start() + band_rows_ * across_.output * channels_ * size_of(DType::f32);
  }

  /// The depthwise convolution's, through all the images.
  [[nodiscard]] int64_t rows() const { return jobs_[0].images * down_.output; }

  [[nodiscard]] bool pays(int threads) const {
    const int64_t input_rows = jobs_[0].images * down_.input;
    int64_t weights = 0;
    for (const Convolution& job : jobs_) weights += job.depth() * job.filter_count;
    const int64_t cache_floats = level2_cache_bytes() / size_of(DType::f32);
    return threads * ring_rows_ <= input_rows && threads * band_rows_ <= rows() &&
           weights < cache_floats / 2 &&
           input_rows * across_.input * channels_ > threads * cache_floats / 4;
  }

  void run(int64_t begin, int64_t end, const Workers& workers, int thread) const {
    auto* const ring = reinterpret_cast<float*>(workers.scratch_of(thread) + ring_start_);
    auto* const band = reinterpret_cast<float*>(workers.scratch_of(thread) + band_start());
    const auto compute = [&](const Convolution& job, int64_t first, int64_t pixels) {
      convolve_block(job, {first, first + pixels, 0, job.filter_count}, workers, thread,
                     middle_ > 0 ? ring_rows_ : 0);
    };
    int64_t ready = 0;  // The input rows of this image that are in the ring, or are not needed.
    for (int64_t row = begin; row < end;) {
      const int64_t image = row / down_.output;
      const int64_t y = row % down_.output;
      const int64_t count = std::min({band_rows_, end - row, down_.output - y});
      Convolution depthwise = jobs_[middle_];
      if (middle_ > 0) {
        const int64_t top = y * down_.stride - down_.before;
        const int64_t bottom = top + ring_rows_ - (band_rows_ - count) * down_.stride;
        ready = fill_ring(ring, image, std::max(y == 0 ? 0 : ready, top),
                          std::min(bottom, down_.input), compute);
        depthwise.windows.x = ring;
        depthwise.windows.image_step = 0;
      }
      const int64_t first = row * across_.output;
      const bool is_last = middle_ + 1 == jobs_.size();
      if (!is_last) depthwise.result = band - first * channels_;
      compute(depthwise, first, count * across_.output);
      if (!is_last) {
        Convolution pointwise = jobs_.back();
        pointwise.windows.x = depthwise.result;
        compute(pointwise, first, count * across_.output);
      }
      row += count;
    }
  }

 private:
  [[nodiscard]] int64_t band_start() const {
    const int64_t ring_floats = middle_ > 0 ? ring_rows_ * across_.input * channels_ : 0;
    return ring_start_ + aligned_size(ring_floats * size_of(DType::f32));
  }

  int64_t fill_ring(float* ring, int64_t image, int64_t begin, int64_t end,
                    const auto& compute) const {
    Convolution job = jobs_[0];
    while (begin < end) {
      const int64_t place = begin % ring_rows_;
      const int64_t count = std::min(end - begin, ring_rows_ - place);
      const int64_t first = (image * down_.input + begin) * across_.input;
      job.result = ring + (place * across_.input - first) * channels_;
      compute(job, first, count * across_.input);
      begin += count;
    }
    return begin;
  }

  std::span<const Convolution> jobs_;
  size_t middle_;  ///< The depthwise one, whose axes and channels follow.
  const WindowAxis& down_;
  const WindowAxis& across_;
  int64_t channels_;
  int64_t band_rows_;
  int64_t ring_rows_;  ///< The input rows that one band reads.
  int64_t ring_start_ = 0;
};

std::array<Convolution, 3> jobs_of(std::span<const Invocation> calls) {
  return {Convolution(calls[0]), Convolution(calls[1]), Convolution(calls.back())};
}

}  // namespace

int64_t convolution_band_bytes(std::span<const Invocation> calls, const Cpu& cpu, int threads) {
  const std::array jobs = jobs_of(calls);
  const Bands bands({jobs.data(), calls.size()}, cpu);
  return bands.pays(threads) ? bands.scratch_bytes() : 0;
}

bool try_convolution_bands(std::span<const Invocation> calls, const Workers& workers) {
  const std::array jobs = jobs_of(calls);
  const Bands bands({jobs.data(), calls.size()}, workers);
  const int threads = workers.threads;
  if (!bands.pays(threads)) return false;
  const int64_t rows = bands.rows();
  const int64_t shares = threads * std::clamp<int64_t>(rows / threads / min_share_rows, 1, 4);
  parallel_for(shares, threads, [&](int64_t share, int thread) {
    bands.run(rows * share / shares, rows * (share + 1) / shares, workers, thread);
  });
  return true;
}

}  // namespace supple
