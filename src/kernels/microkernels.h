// The inner loops of the library kernels, built once for each instruction set.
//
// The files named `simd_*`, and those in `simd/` and `gemm/formats/`, are compiled with that set's
// flags. They must not call inline functions that other files also use, or the linker could keep a
// copy that some CPUs cannot run.
#pragma once

#include "kernels/attention/scores.h"
#include "kernels/conv/windows.h"
#include "kernels/gemm/tiles.h"

namespace supple {

struct Microkernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  FormatKernels formats[weight_formats.size()];
  /// Writes floats that are `step` apart as f32, and zeros to the end of the last vector.
  void (*widen)(const void* from, DType dtype, std::int64_t step, std::int64_t count, float* to);
  void (*softmax)(const SoftmaxRows&);
  void (*softmax_gradients)(const SoftmaxGradients&);
  void (*scale_rows)(float* data, std::int64_t stride, std::int64_t rows, std::int64_t columns,
                     const float* factors);
  void (*score_keys)(const KeyScores&);
  /// `to = from * factor`, or `to += from * factor`.
  void (*add_scaled)(const float* from, float factor, std::int64_t count, bool accumulates,
                     float* to);
  /// A range outside which the masks leave no weight, given moderate operands.
  KeyRange (*open_keys)(const Masks&, std::int64_t rows, std::int64_t columns);
  /// Whether all elements are numbers below a million in size.
  bool (*is_moderate)(MatrixView<void>, DType, std::int64_t rows, std::int64_t columns);
  /// Copies a line for each pixel, from contiguous channels.
  void (*gather_rows)(const Windows&, const Patches&);
  /// Copies a line for each term, from any layout.
  void (*gather_columns)(const Windows&, const Patches&);
  void (*depthwise)(const Windows&, const Depthwise&);
  void (*narrow_groups)(const Windows&, const NarrowGroups&);
  void (*transform_input)(const InputTile&);
  /// Returns whether all the sums were finite.
  bool (*transform_output)(const OutputTile&);
};

/// Only for an instruction set of the host's own architecture.
#ifdef __aarch64__
extern const Microkernels neon_microkernels;

inline const Microkernels& microkernels_for(Isa /*isa*/) { return neon_microkernels; }
#else
extern const Microkernels avx2_microkernels;
extern const Microkernels avx512_microkernels;

inline const Microkernels& microkernels_for(Isa isa) {
  return isa == Isa::avx512 ? avx512_microkernels : avx2_microkernels;
}
#endif

}  // namespace supple
