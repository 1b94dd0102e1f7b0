#include "base/panels.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/integers.h"

namespace supple {
namespace {

constexpr int64_t rows_ahead = 16;

int64_t word_terms_of(const Tensor& panels) { return panels.rank() == 4 ? panels.shape()[3] : 1; }

template <int64_t Bytes>
void pack_elements(const Tensor& matrix, const Tensor& panels) {
  const int64_t width = panels.shape()[2];
  const int64_t terms = word_terms_of(panels);
  const int64_t step = matrix.strides()[1] * Bytes;
  std::byte* line = panels.data();
  for (int64_t first = 0; first < matrix.shape()[1]; first += width) {
    const int64_t columns = std::min(width, matrix.shape()[1] - first);
    for (int64_t row = 0; row < matrix.shape()[0]; row += terms, line += width * terms * Bytes) {
      const int64_t rows = std::min(terms, matrix.shape()[0] - row);
      if (columns < width || rows < terms) std::memset(line, 0, width * terms * Bytes);
      for (int64_t term = 0; term < rows; ++term) {
        const std::byte* from =
            matrix.data() + (row + term) * matrix.strides()[0] * Bytes + first * step;
        if (terms == 1 && step == Bytes) {
          // The hardware fetches nothing ahead of a walk down the rows.
          __builtin_prefetch(from + rows_ahead * matrix.strides()[0] * Bytes);
          std::memcpy(line, from, columns * Bytes);
          continue;
        }
        for (int64_t i = 0; i < columns; ++i)
          std::memcpy(line + (i * terms + term) * Bytes, from + i * step, Bytes);
      }
    }
  }
}

}  // namespace

Dims panel_shape(const Dims& matrix, int64_t width, int64_t word_terms) {
  Dims shape = {divide_up(matrix[1], width), divide_up(matrix[0], word_terms), width};
  if (word_terms > 1) shape.push_back(word_terms);
  return shape;
}

void pack_panels(const Tensor& matrix, const Tensor& panels) {
  switch (size_of(matrix.dtype())) {
    case 1: return pack_elements<1>(matrix, panels);
    case 2: return pack_elements<2>(matrix, panels);
    default: SUPPLE_ASSERT(size_of(matrix.dtype()) == 4);
  }
  pack_elements<4>(matrix, panels);
}

Tensor unpack_panels(const Tensor& panels, int64_t columns) {
  const Dims& shape = panels.shape();
  const Dims& strides = panels.strides();
  const int64_t terms = word_terms_of(panels);
  const Tensor padded = panels
                            .view({shape[1], terms, shape[0], shape[2]},
                                  {strides[1], terms > 1 ? strides[3] : 0, strides[0], strides[2]})
                            .clone();
  return padded.view({shape[1] * terms, columns}, {shape[0] * shape[2], 1});
}

void change_panel_width(const Tensor& from, const Tensor& to) {
  const int64_t rows = from.shape()[1];
  const int64_t bytes = size_of(from.dtype());
  const auto address = [&](const Tensor& panels, int64_t row, int64_t column) {
    const int64_t width = panels.shape()[2];
    return panels.data() + ((column / width * rows + row) * width + column % width) * bytes;
  };
  const int64_t run = std::gcd(from.shape()[2], to.shape()[2]);
  for (int64_t column = 0; column < to.shape()[0] * to.shape()[2]; column += run) {
    const bool is_padding = column >= from.shape()[0] * from.shape()[2];
    for (int64_t row = 0; row < rows; ++row) {
      is_padding ? std::memset(address(to, row, column), 0, run * bytes)
                 : std::memcpy(address(to, row, column), address(from, row, column), run * bytes);
    }
  }
}

}  // namespace supple
