// The loops that walk a convolution's windows: copying them out as a matrix, and depthwise filters.
#pragma once

#include "kernels/microkernels.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

/// A position among the outputs, which moves along rows.
struct Pixel {
  Pixel(const Windows& windows, int64_t number) : axes(windows.axes) {
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t rest = quotient(number, axes[axis].output);
      at[axis] = number - rest * axes[axis].output;
      number = rest;
    }
    image = number;
  }

  /// `count` must not pass the end of the row.
  void advance(int64_t count) {
    if ((at[2] += count) < axes[2].output) return;
    at[2] = 0;
    if (++at[1] < axes[1].output) return;
    at[1] = 0;
    if (++at[0] < axes[0].output) return;
    at[0] = 0;
    ++image;
  }

  [[nodiscard]] int64_t left_in_row() const { return axes[2].output - at[2]; }

  /// Where a tap of its window falls in the input.
  [[nodiscard]] int64_t source(int axis, int64_t tap) const {
    return at[axis] * axes[axis].stride + tap * axes[axis].dilation - axes[axis].before;
  }

  [[nodiscard]] bool is_inside(int axis, int64_t position) const {
    return position >= 0 && position < axes[axis].input;
  }

  const WindowAxis* axes;
  int64_t at[3];
  int64_t image;
};

/// It reads just those bytes, and may write to the end of a vector.
HWY_INLINE void copy_bytes(const std::uint8_t* from, std::uint8_t* to, int64_t count) {
  const hn::ScalableTag<std::uint8_t> bytes;
  constexpr int64_t width = sizeof(Vector);
  int64_t done = 0;
  for (; done + width <= count; done += width)
    hn::StoreU(hn::LoadU(bytes, from + done), bytes, to + done);
  if (done == count) return;
#if HWY_TARGET <= HWY_AVX3
  hn::StoreU(hn::MaskedLoad(hn::FirstN(bytes, count - done), bytes, from + done), bytes, to + done);
#else
  // The last piece overlaps the one before it.
  if (count >= width)
    return hn::StoreU(hn::LoadU(bytes, from + count - width), bytes, to + count - width);
  if (count < 16) return static_cast<void>(__builtin_memcpy(to, from, count));
  __builtin_memcpy(to, from, 16);
  __builtin_memcpy(to + count - 16, from + count - 16, 16);
#endif
}

HWY_INLINE void fill_bytes(std::uint8_t value, std::uint8_t* to, int64_t count) {
  const hn::ScalableTag<std::uint8_t> bytes;
  for (int64_t done = 0; done < count; done += sizeof(Vector))
    hn::StoreU(hn::Set(bytes, value), bytes, to + done);
}

HWY_INLINE int64_t bytes_of(DType dtype) {
  if (dtype == DType::u8) return 1;
  return dtype == DType::f32 ? 4 : 2;
}

/// Copies the lines of windows. A line is the taps along the last axis, each with its channels.
class LineCopier {
 public:
  explicit LineCopier(const Windows& windows)
      : element_bytes(bytes_of(windows.dtype)),
        tap_bytes(windows.channels * element_bytes),
        line_bytes(tap_bytes * windows.axes[2].size),
        along_(windows.axes[2]),
        is_contiguous_(along_.step * along_.dilation == windows.channels) {}

  /// Copies the bytes from `begin` to `end` of the line that starts at `x` in the input's `row`.
  HWY_INLINE void copy(const std::uint8_t* row, int64_t x, std::uint8_t padding, int64_t begin,
                       int64_t end, std::uint8_t* to) const {
    const int64_t step = along_.step * element_bytes;
    if (HWY_LIKELY(is_contiguous_ && x >= 0 &&
                   x + (along_.size - 1) * along_.dilation < along_.input))
      return copy_bytes(row + x * step + begin, to, end - begin);
    int64_t tap = begin == 0 ? 0 : quotient(begin, tap_bytes);
    for (x += tap * along_.dilation; begin < end; ++tap, x += along_.dilation) {
      const int64_t count = least((tap + 1) * tap_bytes, end) - begin;
      x >= 0 && x < along_.input ? copy_bytes(row + x * step + begin - tap * tap_bytes, to, count)
                                 : fill_bytes(padding, to, count);
      begin += count;
      to += count;
    }
  }

  int64_t element_bytes;
  int64_t tap_bytes;
  int64_t line_bytes;

 private:
  WindowAxis along_;
  bool is_contiguous_;
};

inline void gather_rows(const Windows& given, const Patches& patches) {
  // Stores of bytes could alias what a reference points to, but not a local copy.
  const Windows windows = given;
  const WindowAxis* axes = windows.axes;
  const LineCopier lines(windows);
  const int64_t bytes = lines.element_bytes;
  const int64_t row_bytes = patches.terms * bytes;
  const int64_t stride = patches.stride * bytes;
  const int64_t first_line = quotient(patches.first_term * bytes, lines.line_bytes);
  const int64_t first_byte = patches.first_term * bytes - first_line * lines.line_bytes;
  const int64_t first_plane = quotient(first_line, axes[1].size);
  Pixel pixel(windows, patches.first_pixel);
  auto* to = static_cast<std::uint8_t*>(patches.to);
  for (int64_t left = patches.pixels; left > 0;) {
    // Neighbouring pixels of one row read the same rows of the input.
    const int64_t count = least(left, pixel.left_in_row());
    const std::uint8_t padding =
        windows.padding != nullptr ? windows.padding[pixel.image * windows.padding_step] : 0;
    const int64_t first_x = pixel.source(2, 0);
    int64_t plane = first_plane;
    int64_t line = first_line - first_plane * axes[1].size;
    for (int64_t done = 0, begin = first_byte; done < row_bytes; begin = 0) {
      const int64_t end = least(lines.line_bytes, begin + row_bytes - done);
      const int64_t z = pixel.source(0, plane);
      const int64_t y = pixel.source(1, line);
      const auto* row =
          static_cast<const std::uint8_t*>(windows.x) +
          (pixel.image * windows.image_step + z * axes[0].step + y * axes[1].step) * bytes;
      const bool is_inside = pixel.is_inside(0, z) && pixel.is_inside(1, y);
      for (int64_t i = 0; i < count; ++i) {
        is_inside ? lines.copy(row, first_x + i * axes[2].stride, padding, begin, end,
                               to + i * stride + done)
                  : fill_bytes(padding, to + i * stride + done, end - begin);
      }
      done += end - begin;
      if (++line == axes[1].size) {
        line = 0;
        ++plane;
      }
    }
    for (int64_t i = 0; i < count; ++i, to += stride) __builtin_memset(to + row_bytes, 0, 4);
    left -= count;
    pixel.advance(count);
  }
}

/// Loads every `step`th float into the lanes from `begin` to `end`, and zeros into the others.
class SpacedLoad {
 public:
  SpacedLoad(int64_t step, int64_t begin, int64_t end)
      : first_(step == 2 ? lanes_between(2 * begin, 2 * end - 1) : lanes_between(begin, end)),
        second_(lanes_between(2 * begin - lanes, 2 * end - 1 - lanes)),
        step_(step),
        begin_(begin),
        end_(end) {}

  HWY_INLINE Vector operator()(const float* from) const {
    if (step_ == 1) return load_where(first_, from);
    if (step_ == 2)
      return hn::ConcatEven(floats, load_where(second_, from + lanes), load_where(first_, from));
    HWY_ALIGN float values[lanes] = {};
    for (int64_t lane = begin_; lane < end_; ++lane) values[lane] = from[lane * step_];
    return hn::Load(floats, values);
  }

 private:
  Mask first_;
  Mask second_;
  int64_t step_;
  int64_t begin_;
  int64_t end_;
};

/// Copies one column of taps for `count` neighbouring pixels, which fit in a vector.
HWY_INLINE void gather_tap_column(const Windows& windows, const Patches& patches,
                                  const Pixel& pixel, int64_t count, int64_t tap, float* to) {
  const WindowAxis* axes = windows.axes;
  const int64_t start = pixel.source(2, tap);
  int64_t begin = 0;
  while (begin < count && start + begin * axes[2].stride < 0) ++begin;
  while (count > begin && start + (count - 1) * axes[2].stride >= axes[2].input) --count;
  const SpacedLoad load(axes[2].step * axes[2].stride, begin, count);
  const int64_t channels = windows.channels;
  const int64_t channel_step = windows.channel_step;
  const int64_t stride = patches.stride;
  int64_t term = tap * channels - patches.first_term;
  for (int64_t plane = 0; plane < axes[0].size; ++plane) {
    const int64_t z = pixel.source(0, plane);
    const float* image = static_cast<const float*>(windows.x) + pixel.image * windows.image_step +
                         z * axes[0].step + start * axes[2].step;
    for (int64_t line = 0; line < axes[1].size; ++line, term += axes[2].size * channels) {
      const int64_t y = pixel.source(1, line);
      const bool inside = pixel.is_inside(0, z) && pixel.is_inside(1, y);
      const float* from = image + y * axes[1].step;
      const int64_t end = least(channels, patches.terms - term);
      for (int64_t channel = term < 0 ? -term : 0; channel < end; ++channel) {
        hn::StoreU(inside ? load(from + channel * channel_step) : hn::Zero(floats), floats,
                   to + (term + channel) * stride);
      }
    }
  }
}

inline void gather_columns(const Windows& windows, const Patches& patches) {
  Pixel pixel(windows, patches.first_pixel);
  for (int64_t done = 0; done < patches.pixels;) {
    const int64_t count = least(least(lanes, pixel.left_in_row()), patches.pixels - done);
    for (int64_t tap = 0; tap < windows.axes[2].size; ++tap)
      gather_tap_column(windows, patches, pixel, count, tap,
                        static_cast<float*>(patches.to) + done);
    done += count;
    pixel.advance(count);
  }
}

/// Neighbouring pixels whose windows have the same taps inside the input.
struct PixelRun {
  const float* x;
  int64_t pixel_step;
  const Tap* taps_end;
  float* result;
};

template <int Pixels, bool IsWhole>
HWY_INLINE void filter_vector(const Depthwise& job, const PixelRun& run, int64_t channels,
                              int64_t channel) {
  const int64_t count = IsWhole ? lanes : channels - channel;
  const float* bias = job.finish.bias;
  const Vector start = bias != nullptr ? load_up_to(bias + channel, count) : hn::Zero(floats);
  Vector sums[Pixels];
#pragma GCC unroll 8
  for (Vector& sum : sums) sum = start;
  for (const Tap* tap = job.taps; tap != run.taps_end; ++tap) {
    const Vector weight = load_up_to(tap->weights + channel, count);
    const float* x = run.x + tap->offset + channel;
#pragma GCC unroll 8
    for (int i = 0; i < Pixels; ++i)
      sums[i] = hn::MulAdd(weight, load_up_to(x + i * run.pixel_step, count), sums[i]);
  }
  const Clamp clamp(job.finish);
#pragma GCC unroll 8
  for (int i = 0; i < Pixels; ++i)
    store_up_to(clamp(sums[i]), run.result + i * channels + channel, count);
}

inline constexpr int max_run = 8;

template <int Pixels = max_run>
void filter_run(const Depthwise job, const PixelRun run, int64_t channels, int64_t pixels) {
  if constexpr (Pixels > 1) {
    if (pixels < Pixels) return filter_run<Pixels - 1>(job, run, channels, pixels);
  }
  int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes)
    filter_vector<Pixels, true>(job, run, channels, channel);
  if (channel < channels) filter_vector<Pixels, false>(job, run, channels, channel);
}

/// Lists the taps of a pixel's window that are inside the input, and returns the end of the list.
inline const Tap* list_taps(const Windows& windows, const Depthwise& job, const Pixel& pixel) {
  const WindowAxis* axes = windows.axes;
  Tap* next = job.taps;
  const float* weights = job.filters;
  for (int64_t plane = 0; plane < axes[0].size; ++plane) {
    const int64_t z = pixel.source(0, plane);
    for (int64_t line = 0; line < axes[1].size; ++line) {
      int64_t y = pixel.source(1, line);
      const bool inside = pixel.is_inside(0, z) && pixel.is_inside(1, y);
      if (inside && job.ring_rows > 0) y -= quotient(y, job.ring_rows) * job.ring_rows;
      for (int64_t tap = 0; tap < axes[2].size; ++tap, weights += job.tap_stride) {
        const int64_t x = pixel.source(2, tap);
        if (inside && pixel.is_inside(2, x))
          *next++ = {z * axes[0].step + y * axes[1].step + x * axes[2].step, weights};
      }
    }
  }
  return next;
}

inline void depthwise(const Windows& windows, const Depthwise& job) {
  const WindowAxis& along = windows.axes[2];
  Pixel pixel(windows, job.first_pixel);
  for (int64_t done = 0; done < job.pixels;) {
    const int64_t room = along.input - 1 - pixel.source(2, along.size - 1);
    const bool is_interior = pixel.source(2, 0) >= 0 && room >= 0;
    int64_t count = is_interior ? quotient(room, along.stride) + 1 : 1;
    count = least(least(count, pixel.left_in_row()), job.pixels - done);
    PixelRun run{static_cast<const float*>(windows.x) + pixel.image * windows.image_step,
                 along.step * along.stride, list_taps(windows, job, pixel),
                 job.result + done * windows.channels};
    for (int64_t left = count; left > 0;) {
      // The last two runs share what is left, as a short one waits on its own sums.
      const int64_t pixels = left > max_run ? least(left / 2, max_run) : left;
      filter_run(job, run, windows.channels, pixels);
      run.x += pixels * run.pixel_step;
      run.result += pixels * windows.channels;
      left -= pixels;
    }
    done += count;
    pixel.advance(count);
  }
}

}  // namespace supple::HWY_NAMESPACE
