#include "base/panels.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"

namespace supple {

Dims panel_shape(const Dims& matrix, int64_t width) {
  return {divide_up(matrix[1], width), matrix[0], width};
}

void pack_panels(const Tensor& matrix, const Tensor& panels) {
  const int64_t rows = matrix.shape()[0];
  const int64_t width = panels.shape()[2];
  const int64_t bytes = size_of(matrix.dtype());
  for (int64_t panel = 0; panel < panels.shape()[0]; ++panel) {
    const int64_t first = panel * width;
    const int64_t columns = std::min(width, matrix.shape()[1] - first);
    const Tensor block =
        matrix.view({rows, columns}, matrix.strides(), first * matrix.strides()[1]);
    std::byte* to = panels.data() + first * rows * bytes;
    if (columns == width) {
      block.copy_to(to);
      continue;
    }
    std::memset(to, 0, rows * width * bytes);
    const Tensor narrow = block.dense();
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(to + row * width * bytes, narrow.data() + row * columns * bytes, columns * bytes);
  }
}

Tensor unpack_panels(const Tensor& panels, int64_t columns) {
  const Dims& shape = panels.shape();
  const Dims& strides = panels.strides();
  const Tensor padded =
      panels.view({shape[1], shape[0], shape[2]}, {strides[1], strides[0], strides[2]}).clone();
  return padded.view({shape[1], columns}, {shape[0] * shape[2], 1}).dense();
}

}  // namespace supple
