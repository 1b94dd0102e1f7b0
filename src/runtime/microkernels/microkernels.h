// The hand-written inner loops, built once for each instruction set.
//
// The files beside this one are compiled with that set's flags. They must not call inline
// functions that other files also use, or the linker could keep a copy that some CPUs cannot run.
#pragma once

#include <cstdint>

#include "runtime/isa.h"

namespace supple {

/// Elements are at `data[row * row_stride + column * column_stride]`.
template <class Element>
struct MatrixView {
  const Element* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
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
};

/// What attention does to scores beyond its masks, as the op's attributes of these names say.
struct ScoreOptions {
  float scale = 1;
  float fill = 0;
  bool zero_masked = false;
  bool zero_nan = false;
};

/// Turns rows of scores into softmax weights that are yet to be divided by their sums.
struct SoftmaxRows {
  float* scores = nullptr;
  std::int64_t stride = 0;  ///< A multiple of the vector length.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  MatrixView<float> bias;         ///< Added after scaling, if there is one.
  MatrixView<std::uint8_t> keep;  ///< Where there is one and it is 0, the score is `fill`.
  ScoreOptions options;
  float* inverse_sums = nullptr;  ///< One result for each row.
};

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
};

extern const Microkernels avx2_microkernels;
extern const Microkernels avx512_microkernels;

constexpr const Microkernels& microkernels_for(Isa isa) {
  return isa == Isa::avx512 ? avx512_microkernels : avx2_microkernels;
}

}  // namespace supple
