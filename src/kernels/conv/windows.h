// What the microkernels of a convolution take.
#pragma once

#include "kernels/gemm/tiles.h"

namespace supple {

/// With fewer channels than this, a convolution reads its input in whatever layout it has.
inline constexpr std::int64_t min_vector_channels = 8;
/// With fewer channels or filters than this, Winograd's transforms cost more than they save.
inline constexpr std::int64_t min_winograd_channels = 16;
/// With more filters than this, a group is worth a product of its own.
inline constexpr std::int64_t max_narrow_filters = 32;

/// How windows slide along one axis of an image.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;  ///< The zeros ahead of the input.
  std::int64_t step = 0;    ///< In memory.
};

/// A convolution's input as a matrix. It has a row for each pixel of the result, and a column, or
/// term, for each tap of the window and each channel. With fewer than three axes, the first are 1.
struct Windows {
  const void* x = nullptr;
  /// Unless it is f32, the channels are contiguous and the filters are not depthwise.
  DType dtype = DType::f32;
  std::int64_t image_step = 0;
  std::int64_t channels = 0;
  std::int64_t channel_step = 0;
  WindowAxis axes[3];
  const std::uint8_t* padding = nullptr;  ///< For each image of bytes, what surrounds it.
  std::int64_t padding_step = 0;
};

/// Where to copy a block of that matrix. Up to a vector beyond each line is overwritten, and
/// a row ends with zeros.
struct Patches {
  std::int64_t first_pixel = 0;
  std::int64_t pixels = 0;
  std::int64_t first_term = 0;
  std::int64_t terms = 0;
  void* to = nullptr;  ///< In the dtype of the windows.
  std::int64_t stride = 0;
};

/// A place in a window: how far its input is from the window's own, and its weights.
struct Tap {
  std::int64_t offset;
  const float* weights;
};

/// Some pixels of a convolution that has one filter for each channel.
struct Depthwise {
  const float* filters = nullptr;
  std::int64_t tap_stride = 0;
  Finish finish;
  std::int64_t first_pixel = 0;
  std::int64_t pixels = 0;
  std::int64_t ring_rows = 0;  ///< If it is not 0, row `y` of the input is at `y % ring_rows`.
  float* result = nullptr;     ///< Of the first pixel.
  Tap* taps = nullptr;         ///< Scratch for one window.
};

/// Some pixels of a convolution whose groups are too narrow to be worth a product each. A group has
/// whole vectors of filters, or else as many filters as channels, and a vector holds whole groups.
struct NarrowGroups {
  /// The pixels that are computed together.
  static constexpr std::int64_t tile = 8;

  const float* filters = nullptr;  ///< A row for each tap and each channel of a group.
  std::int64_t row_stride = 0;
  std::int64_t filter_count = 0;
  std::int64_t groups = 0;
  Finish finish;
  std::int64_t first_pixel = 0;
  std::int64_t pixels = 0;
  float* result = nullptr;         ///< Of the first pixel.
  const float* zeros = nullptr;    ///< One for each channel.
  const float** inputs = nullptr;  ///< Scratch for each tap of each pixel of a tile.
};

/// A square of inputs, to turn into a row of channels at each of Winograd's points. Points are in
/// column-major order.
struct InputTile {
  std::int64_t side = 0;  ///< 4 or 6.
  const void* x = nullptr;
  DType dtype = DType::f32;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
  // Where the image starts and ends, counted from the tile's corner.
  std::int64_t top = 0;
  std::int64_t bottom = 0;
  std::int64_t left = 0;
  std::int64_t right = 0;
  std::int64_t channels = 0;
  float* to = nullptr;  ///< Each row is written to the end of its last vector.
  std::int64_t point_stride = 0;
};

/// A row of products at each point, to turn into a square of outputs whose side is shorter by 2.
struct OutputTile {
  std::int64_t side = 0;
  const float* products = nullptr;
  std::int64_t point_stride = 0;
  std::int64_t filters = 0;
  Finish finish;
  float* to = nullptr;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
  std::int64_t rows = 0;  ///< To the end of the image, as are the columns.
  std::int64_t columns = 0;
};

}  // namespace supple
