// What the hand-written kernels share: their operands, and the threads and memory that they get.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>

#include "base/integers.h"
#include "kernels/microkernels.h"
#include "supple/tensor.h"

namespace supple {

/// A stack of matrices, with one stride for each leading axis.
template <class Element>
struct Matrices {
  MatrixView<Element> first;
  Dims batch_strides;

  /// The matrix at a row-major position in `batch`. An absent operand stays absent.
  [[nodiscard]] MatrixView<Element> at(const Dims& batch, int64_t position) const {
    MatrixView<Element> matrix = first;
    for (size_t axis = batch_strides.size(); axis-- > 1;) {
      matrix.data += position % batch[axis] * batch_strides[axis];
      position /= batch[axis];
    }
    if (batch_strides.size() > 0) matrix.data += position * batch_strides[0];
    return matrix;
  }
};

/// The part of `matrix` from this row and column on. An absent operand stays absent.
template <class Element>
MatrixView<Element> from_corner(MatrixView<Element> matrix, int64_t row, int64_t column) {
  matrix.data += row * matrix.row_stride + column * matrix.column_stride;
  return matrix;
}

inline Finish from_column(Finish finish, int64_t column) {
  if (finish.bias != nullptr) finish.bias += column;
  return finish;
}

inline int64_t product_of(const Dims& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

struct Workers {
  const Microkernels& microkernels;
  int threads = 1;
  std::byte* scratch = nullptr;
  int64_t scratch_stride = 0;

  [[nodiscard]] std::byte* scratch_of(int thread) const {
    return scratch + thread * scratch_stride;
  }
};

/// Products are summed this many terms at a time, whatever the shape and the thread count. That
/// keeps long sums accurate, and results the same bits.
inline constexpr int64_t depth_block = 384;

/// With fewer channels than this, a convolution reads its input in whatever layout it has.
inline constexpr int64_t min_vector_channels = 8;

/// Of one core.
inline int64_t level2_cache_bytes() {
  static const int64_t bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes;
}

}  // namespace supple
