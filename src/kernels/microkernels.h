// The hand-written inner loops, built once for each instruction set.
//
// The files beside this one are compiled with that set's flags. They must not call inline
// functions that other files also use, or the linker could keep a copy that some CPUs cannot run.
#pragma once

#include <cstdint>

#include "kernels/cpu.h"

namespace supple {

/// Elements are at `data[row * row_stride + column * column_stride]`.
template <class Element>
struct MatrixView {
  const Element* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

/// What a convolution does to each sum: add its column's bias, if there is one, and clamp it.
struct Finish {
  const float* bias = nullptr;
  float low = -__builtin_inff();
  float high = __builtin_inff();
};

/// `c = a @ b`, or `c += a @ b`, for one panel of `b`. Each element is summed in order of depth.
struct PanelProduct {
  MatrixView<float> a;
  const float* b = nullptr;  ///< `depth` rows, each readable to the end of its last vector.
  std::int64_t b_stride = 0;
  float* c = nullptr;
  std::int64_t c_stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;  ///< From 1 to the panel width.
  std::int64_t depth = 0;
  bool accumulate = false;
  /// The panel that comes next, if any. It is fetched into the cache meanwhile.
  const float* next_b = nullptr;
  const Finish* finish = nullptr;
};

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
  const float* x = nullptr;
  std::int64_t image_step = 0;
  std::int64_t channels = 0;
  std::int64_t channel_step = 0;
  WindowAxis axes[3];
};

/// Where to copy a block of that matrix. Up to a vector beyond each line is overwritten.
struct Patches {
  std::int64_t first_pixel = 0;
  std::int64_t pixels = 0;
  std::int64_t first_term = 0;
  std::int64_t terms = 0;
  float* to = nullptr;
  std::int64_t stride = 0;
};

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

/// A square of inputs, to turn into a row of channels at each of Winograd's points. Points are in
/// column-major order.
struct InputTile {
  std::int64_t side = 0;  ///< 4 or 6.
  const float* x = nullptr;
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

/// What attention does to scores beyond its masks, as the op's attributes of these names say.
struct ScoreOptions {
  float scale = 1;
  float fill = 0;
  bool zero_masked = false;
  bool zero_nan = false;
};

/// The masks of some rows of scores.
struct Masks {
  MatrixView<float> bias;         ///< Added after scaling, if there is one.
  MatrixView<std::uint8_t> keep;  ///< Where there is one and it is 0, the score is `fill`.
  ScoreOptions options;
};

/// A row's softmax so far: its highest score, and the sum of the weights relative to that.
struct RunningSoftmax {
  float highest;
  float sum;
};

/// Turns the next scores of some rows into weights that are yet to be divided by their sums.
struct SoftmaxRows {
  float* scores = nullptr;
  std::int64_t stride = 0;  ///< A multiple of the vector length.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Masks masks;
  RunningSoftmax* running = nullptr;  ///< One for each row, as is the next.
  float* corrections = nullptr;       ///< Set to what the earlier weights must be multiplied by.
};

struct KeyRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The rows of a product that are computed at once.
inline constexpr std::int64_t tile_rows = 6;

struct Microkernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  void (*multiply)(const PanelProduct&);
  /// Copies a matrix of any strides into rows of `stride` floats, padding each vector with zeros.
  void (*pack)(MatrixView<float> from, std::int64_t rows, std::int64_t columns, float* to,
               std::int64_t stride);
  void (*softmax)(const SoftmaxRows&);
  void (*scale_rows)(float* data, std::int64_t stride, std::int64_t rows, std::int64_t columns,
                     const float* factors);
  /// The dot product of a contiguous query with each contiguous row of `keys`.
  void (*score_keys)(const float* query, MatrixView<float> keys, std::int64_t count,
                     std::int64_t depth, float* scores);
  /// A range outside which the masks leave no weight, given moderate operands.
  KeyRange (*open_keys)(const Masks&, std::int64_t rows, std::int64_t columns);
  /// Whether all elements are numbers below a million in size.
  bool (*is_moderate)(MatrixView<float>, std::int64_t rows, std::int64_t columns);
  /// Copies a line for each pixel, from contiguous channels.
  void (*gather_rows)(const Windows&, const Patches&);
  /// Copies a line for each term, from any layout.
  void (*gather_columns)(const Windows&, const Patches&);
  void (*depthwise)(const Windows&, const Depthwise&);
  void (*transform_input)(const InputTile&);
  /// Returns whether all the sums were finite.
  bool (*transform_output)(const OutputTile&);
};

/// Only for an instruction set of the host's own architecture.
#ifdef __aarch64__
extern const Microkernels neon_microkernels;

constexpr const Microkernels& microkernels_for(Isa /*isa*/) { return neon_microkernels; }
#else
extern const Microkernels avx2_microkernels;
extern const Microkernels avx512_microkernels;

constexpr const Microkernels& microkernels_for(Isa isa) {
  return isa == Isa::avx512 ? avx512_microkernels : avx2_microkernels;
}
#endif

}  // namespace supple
