// Winograd's transforms of filters, inputs and outputs, a vector of channels at a time.
#pragma once

#include "base/winograd.h"
#include "kernels/gemm/simd_multiply.h"
#include "kernels/simd/vectors.h"

namespace supple::HWY_NAMESPACE {

HWY_INLINE Vector plus(Vector x, float factor, Vector y) {
  return hn::MulAdd(hn::Set(floats, factor), y, x);
}

/// For each point, the inputs weighted by the polynomial that vanishes at the other points.
HWY_INLINE void to_points(Vector (&d)[4]) {
  const Vector first = d[2] - d[0];
  const Vector last = d[3] - d[1];
  const Vector odd = d[1];
  d[0] = first;
  d[1] = d[2] + odd;
  d[2] = d[2] - odd;
  d[3] = last;
}

HWY_INLINE void to_points(Vector (&d)[6]) {
  constexpr float near2 = winograd::near * winograd::near;
  constexpr float far2 = winograd::far * winograd::far;
  const Vector near_even = plus(d[4], -far2, d[2]);
  const Vector near_odd = plus(d[3], -far2, d[1]);
  const Vector far_even = plus(d[4], -near2, d[2]);
  const Vector far_odd = plus(d[3], -near2, d[1]);
  d[0] = plus(plus(d[4], -(near2 + far2), d[2]), near2 * far2, d[0]);
  d[5] = plus(plus(d[5], -(near2 + far2), d[3]), near2 * far2, d[1]);
  d[1] = plus(near_even, winograd::near, near_odd);
  d[2] = plus(near_even, -winograd::near, near_odd);
  d[3] = plus(far_even, winograd::far, far_odd);
  d[4] = plus(far_even, -winograd::far, far_odd);
}

/// Output `i` is the sum over the points of their `i`th powers times the products there. The
/// outputs replace the first elements.
HWY_INLINE void from_points(Vector (&m)[4]) {
  m[0] = m[0] + m[1] + m[2];
  m[1] = m[1] - m[2] + m[3];
}

HWY_INLINE void from_points(Vector (&m)[6]) {
  constexpr float near = winograd::near;
  constexpr float far = winograd::far;
  const Vector near_even = m[1] + m[2];
  const Vector near_odd = m[1] - m[2];
  const Vector far_even = m[3] + m[4];
  const Vector far_odd = m[3] - m[4];
  m[0] = m[0] + near_even + far_even;
  m[1] = plus(near_odd * hn::Set(floats, near), far, far_odd);
  m[2] = plus(near_even * hn::Set(floats, near * near), far * far, far_even);
  m[3] = plus(plus(m[5], near * near * near, near_odd), far * far * far, far_odd);
}

template <DType Type, int Side, bool IsWhole>
HWY_INLINE void transform_input_vector(const InputTile& tile, int64_t channel) {
  const int64_t count = IsWhole ? lanes : tile.channels - channel;
  Vector halfway[Side][Side];
  Vector line[Side];
#pragma GCC unroll 6
  for (int y = 0; y < Side; ++y) {
    const auto* from = static_cast<const Stored<Type>*>(tile.x) + y * tile.row_step + channel;
    const bool has_row = IsWhole || (y >= tile.top && y < tile.bottom);
#pragma GCC unroll 6
    for (int x = 0; x < Side; ++x, from += tile.column_step) {
      const bool inside = IsWhole || (has_row && x >= tile.left && x < tile.right);
      line[x] = inside ? widen_up_to<Type>(from, count) : hn::Zero(floats);
    }
    to_points(line);
#pragma GCC unroll 6
    for (int x = 0; x < Side; ++x) halfway[x][y] = line[x];
  }
  float* to = tile.to + channel;
#pragma GCC unroll 6
  for (int x = 0; x < Side; ++x) {
    to_points(halfway[x]);
#pragma GCC unroll 6
    for (int y = 0; y < Side; ++y) {
      hn::StoreU(halfway[x][y], floats, to);
      to += tile.point_stride;
      pin(to);
    }
  }
}

template <DType Type, int Side>
void transform_input_of(const InputTile tile) {
  int64_t channel = 0;
  if (tile.top <= 0 && tile.left <= 0 && tile.bottom >= Side && tile.right >= Side) {
    for (; channel + lanes <= tile.channels; channel += lanes)
      transform_input_vector<Type, Side, true>(tile, channel);
  }
  for (; channel < tile.channels; channel += lanes)
    transform_input_vector<Type, Side, false>(tile, channel);
}

template <int Side>
bool transform_output_of(const OutputTile tile) {
  constexpr int outputs = Side - 2;
  const Clamp clamp(tile.finish);
  Vector zeros = hn::Zero(floats);  // Unless they have met an infinity or a NaN.
  for (int64_t filter = 0; filter < tile.filters; filter += lanes) {
    const int64_t count = tile.filters - filter;
    const float* from = tile.products + filter;
    Vector halfway[outputs][Side];
    Vector line[Side];
#pragma GCC unroll 6
    for (int x = 0; x < Side; ++x) {
#pragma GCC unroll 6
      for (int y = 0; y < Side; ++y) {
        line[y] = hn::LoadU(floats, from);
        from += tile.point_stride;
        pin(from);
      }
      from_points(line);
#pragma GCC unroll 4
      for (int y = 0; y < outputs; ++y) halfway[y][x] = line[y];
    }
    const float* biases = tile.finish.bias;
    const Vector bias = biases != nullptr ? load_up_to(biases + filter, count) : hn::Zero(floats);
#pragma GCC unroll 4
    for (int y = 0; y < outputs; ++y) {
      if (y >= tile.rows) break;
      from_points(halfway[y]);
      float* to = tile.to + y * tile.row_step + filter;
#pragma GCC unroll 4
      for (int x = 0; x < outputs; ++x) {
        if (x >= tile.columns) break;
        zeros = plus(zeros, 0, halfway[y][x]);
        store_up_to(clamp(halfway[y][x] + bias), to + x * tile.column_step, count);
      }
    }
  }
  return hn::AllFalse(floats, hn::IsNaN(zeros));
}

template <class Arithmetic, int Side>
void transform_filters_of(const FilterTile tile) {
  constexpr int64_t line_bytes = panel_width * Arithmetic::word_bytes;
  const int64_t tap_bytes = tile.channels / Arithmetic::word_terms * line_bytes;
  const int64_t point_stride = tile.count * panel_width;
  static constexpr winograd::TapFactors<Side> factors;
  Vector across[3];
  for (int x = 0; x < 3; ++x)
    across[x] = hn::Set(floats, static_cast<float>(factors.at[tile.point_column][x]));
  const char* words = static_cast<const char*>(tile.panel) +
                      tile.first_channel / Arithmetic::word_terms * line_bytes;
  for (int64_t channel = 0; channel < tile.count; channel += Arithmetic::word_terms) {
    for (int v = 0; v < panel_vectors; ++v, words += lanes * Arithmetic::word_bytes) {
#pragma GCC unroll 2
      for (int part = 0; part < Arithmetic::parts; ++part) {
        Vector rows[3];
#pragma GCC unroll 3
        for (int y = 0; y < 3; ++y) {
          const auto tap = [&](int x) {
            return Arithmetic::load(words + (3 * y + x) * tap_bytes, part);
          };
          rows[y] =
              hn::MulAdd(across[2], tap(2), hn::MulAdd(across[1], tap(1), across[0] * tap(0)));
        }
        const auto times = [&](int point, int y) {
          return rows[y] * hn::Set(floats, static_cast<float>(factors.at[point][y]));
        };
        float* to = tile.to + (channel + part) * panel_width + v * lanes;
        hn::StoreU(times(0, 0), floats, to);
        // The points between the first and the last come in pairs of opposite sign.
#pragma GCC unroll 2
        for (int point = 1; point < Side - 1; point += 2) {
          const auto& [top, middle, bottom] = factors.at[point];
          const Vector even = plus(times(point, 0), static_cast<float>(bottom), rows[2]);
          hn::StoreU(plus(even, static_cast<float>(middle), rows[1]), floats,
                     to + point * point_stride);
          hn::StoreU(plus(even, static_cast<float>(-middle), rows[1]), floats,
                     to + (point + 1) * point_stride);
        }
        hn::StoreU(rows[2], floats, to + (Side - 1) * point_stride);
      }
    }
  }
}

/// `FormatKernels::transform_filters`, by an arithmetic whose loads give f32.
template <class Arithmetic>
void transform_filters(const FilterTile& tile) {
  tile.side == 6 ? transform_filters_of<Arithmetic, 6>(tile)
                 : transform_filters_of<Arithmetic, 4>(tile);
}

inline void transform_input(const InputTile& tile) {
  with_float_type(tile.dtype, [&](auto type) {
    tile.side == 6 ? transform_input_of<type(), 6>(tile) : transform_input_of<type(), 4>(tile);
  });
}

inline bool transform_output(const OutputTile& tile) {
  return tile.side == 6 ? transform_output_of<6>(tile) : transform_output_of<4>(tile);
}

}  // namespace supple::HWY_NAMESPACE
