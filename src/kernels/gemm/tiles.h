// What the microkernels of a product take. One call multiplies some rows with one panel.
#pragma once

#include <cstdint>

#include "kernels/cpu.h"
#include "kernels/gemm/formats.h"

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

/// `c = a @ b`, or `c += a @ b`, for one panel of `b`. No sum's order depends on the rows.
struct PanelProduct {
  const void* a = nullptr;
  std::int64_t a_row_bytes = 0;
  std::int64_t a_step_bytes = 0;  ///< From one 32-bit word of a row to the next.
  const void* b = nullptr;        ///< Lines of words, each readable to the end of its last vector.
  std::int64_t b_stride = 0;      ///< In words.
  float* c = nullptr;             ///< The sums of integers are i32.
  std::int64_t c_stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;  ///< From 1 to the panel width.
  std::int64_t depth = 0;    ///< In terms, which fill whole words.
  bool accumulate = false;
  /// The panel that comes next, if any. It is fetched into the cache meanwhile.
  const void* next_b = nullptr;
  const Finish* finish = nullptr;
  /// If not null, where each term lies in a row of `a`, in words. It needs f32 on both sides, and
  /// no `next_b`.
  const std::int32_t* a_offsets = nullptr;
};

/// The rows of a product that are computed at once in vector registers.
inline constexpr std::int64_t tile_rows = 6;

/// With so few rows, one narrow panel has too few sums to keep the core busy.
inline constexpr std::int64_t max_paired_rows = 2;

struct TileKernel {
  void (*multiply)(const PanelProduct&) = nullptr;
  CpuFeatures needs = feature::none;
  DType lhs = DType::f32;
  int speed = 1;  ///< Its products in the time of one in f32, roughly.
  /// With more rows, it is quicker to widen the panel once and multiply in f32. The bits are equal.
  std::int64_t max_rows = INT64_MAX;
  /// If not null, it takes two whole panels that lie `gap` bytes apart, for at most
  /// `max_paired_rows`. The bits are equal.
  void (*multiply_pair)(const PanelProduct&, std::int64_t gap) = nullptr;
};

/// Part of a panel of 3 x 3 filters, to evaluate at one column of Winograd's points.
struct FilterTile {
  std::int64_t side = 0;  ///< 4 or 6.
  std::int64_t point_column = 0;
  const void* panel = nullptr;
  std::int64_t channels = 0;  ///< They fill whole words, as do the next two.
  std::int64_t first_channel = 0;
  std::int64_t count = 0;
  float* to = nullptr;  ///< As [point, channel, panel width].
};

/// One panel of weights that have a scale for each block of terms. The scales and the zero points
/// are panels too, with a row for each block.
struct ScaledPanel {
  const void* codes = nullptr;
  const void* scales = nullptr;
  bool has_half_scales = false;          ///< Whether they are f16, and not f32.
  const std::uint16_t* zeros = nullptr;  ///< In f16. With none, a zero point is mid-range.
  std::int64_t block_terms = 0;          ///< They fill whole words, unless there is one block.
};

/// `c = a @ b`, where `a` is i8 with a scale for each of the same blocks. The columns may run on
/// into the panels that follow `b`.
struct BlockProduct {
  const std::int8_t* a = nullptr;  ///< Dense, as are the next two.
  const float* a_scales = nullptr;
  const float* a_sums = nullptr;  ///< Of each block's codes, times its scale.
  ScaledPanel b;
  std::int64_t blocks = 0;
  float* c = nullptr;
  std::int64_t c_stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

struct BlockKernel {
  void (*multiply)(const BlockProduct&) = nullptr;
  CpuFeatures needs = feature::none;
};

/// What one instruction set does with one weight format.
struct FormatKernels {
  const WeightFormat* format;
  /// Makes a panel from a matrix of the format's dtype, for a right operand that is no constant. It
  /// is there if a kernel takes that dtype on the left.
  void (*pack)(MatrixView<void> from, std::int64_t terms, std::int64_t columns, void* to,
               std::int64_t stride);
  /// Writes whole words of a panel of the full width as f32.
  void (*unpack)(const void* panel, std::int64_t terms, float* to);
  void (*transform_filters)(const FilterTile&);
  TileKernel kernels[3];  ///< The best first, here and in the next.
  BlockKernel block_kernels[2];
  /// Writes some terms of a panel as f32, from the start of a word to the end of one.
  void (*dequantize)(const ScaledPanel&, std::int64_t first, std::int64_t terms, float* to);
};

}  // namespace supple
