// A convolution in narrow groups, with lanes along the filters. It reads its input where it lies.
#pragma once

#include "kernels/conv/simd_windows.h"

namespace supple::HWY_NAMESPACE {

/// Notes where each tap of the next pixels finds its channels. A short tile ends with zeros.
HWY_INLINE int64_t find_inputs(const Windows& windows, const NarrowGroups& job, Pixel& pixel,
                               int64_t count) {
  const WindowAxis* axes = windows.axes;
  int64_t taps = 0;
  for (int64_t i = 0; i < NarrowGroups::tile; ++i, pixel.advance(1)) {
    const float* image = static_cast<const float*>(windows.x) + pixel.image * windows.image_step;
    taps = 0;
    for (int64_t plane = 0; plane < axes[0].size; ++plane) {
      for (int64_t line = 0; line < axes[1].size; ++line) {
        const int64_t z = pixel.source(0, plane);
        const int64_t y = pixel.source(1, line);
        const bool has_line = i < count && pixel.is_inside(0, z) && pixel.is_inside(1, y);
        for (int64_t tap = 0; tap < axes[2].size; ++tap, ++taps) {
          const int64_t x = pixel.source(2, tap);
          job.inputs[taps * NarrowGroups::tile + i] =
              has_line && pixel.is_inside(2, x)
                  ? image + z * axes[0].step + y * axes[1].step + x * axes[2].step
                  : job.zeros;
        }
      }
    }
  }
  return taps;
}

/// One vector of filters, for a tile. `spreader(channel)` gives the function from a pixel's
/// channels to the vector in which each filter has that channel of its own group.
template <class Spreader>
HWY_NOINLINE void convolve_vector(const NarrowGroups& job, int64_t taps, int64_t channels,
                                  int64_t filter, Spreader spreader, float* result, int64_t count) {
  constexpr int tile = NarrowGroups::tile;
  Vector sums[tile];
  const float* bias = job.finish.bias;
#pragma GCC unroll 8
  for (Vector& sum : sums)
    sum = bias != nullptr ? hn::LoadU(floats, bias + filter) : hn::Zero(floats);
  const float* weights = job.filters + filter;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const float* inputs[tile];
#pragma GCC unroll 8
    for (int i = 0; i < tile; ++i) inputs[i] = job.inputs[tap * tile + i];
    for (int64_t channel = 0; channel < channels; ++channel, weights += job.row_stride) {
      const Vector weight = hn::LoadU(floats, weights);
      const auto spread = spreader(channel);
#pragma GCC unroll 8
      for (int i = 0; i < tile; ++i) sums[i] = hn::MulAdd(spread(inputs[i]), weight, sums[i]);
    }
  }
  const Clamp clamp(job.finish);
#pragma GCC unroll 8
  for (int i = 0; i < tile; ++i) {
    if (i < count) hn::StoreU(clamp(sums[i]), floats, result + i * job.filter_count + filter);
  }
}

inline void narrow_groups(const Windows& windows, const NarrowGroups& given) {
  const NarrowGroups job = given;
  const int64_t channels = windows.channels / job.groups;
  const int64_t group_filters = job.filter_count / job.groups;
  const auto group_starts =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<std::int32_t>(-channels)));
  const auto lanes_for = [&](int64_t channel) {
    return group_starts + hn::Set(integers, static_cast<std::int32_t>(channel));
  };
  Pixel pixel(windows, job.first_pixel);
  for (int64_t done = 0; done < job.pixels; done += NarrowGroups::tile) {
    const int64_t count = least(NarrowGroups::tile, job.pixels - done);
    const int64_t taps = find_inputs(windows, job, pixel, count);
    for (int64_t filter = 0; filter < job.filter_count; filter += lanes) {
      const auto convolve = [&](auto spreader) {
        convolve_vector(job, taps, channels, filter, spreader, job.result + done * job.filter_count,
                        count);
      };
      if (group_filters >= lanes) {
        convolve([first = quotient(filter, group_filters) * channels](int64_t channel) {
          return [at = first + channel](const float* x) { return hn::Set(floats, x[at]); };
        });
      } else if (channels <= 4) {
        // A shuffle that stays within 16 bytes is the quicker kind.
        convolve([&](int64_t channel) {
          const auto bytes =
              hn::And(lanes_for(channel), hn::Set(integers, 3)) * hn::Set(integers, 0x04040404) +
              hn::Set(integers, 0x03020100);
          return [=](const float* x) {
            const auto words = hn::BitCast(integers, hn::LoadU(floats, x + filter));
            return hn::BitCast(floats, hn::TableLookupBytes(words, bytes));
          };
        });
      } else {
        convolve([&](int64_t channel) {
          return [filter, picks = hn::IndicesFromVec(floats, lanes_for(channel))](const float* x) {
            return hn::TableLookupLanes(hn::LoadU(floats, x + filter), picks);
          };
        });
      }
    }
  }
}

}  // namespace supple::HWY_NAMESPACE
