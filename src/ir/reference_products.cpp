// The meaning of the matrix products. Each matrix is widened once, so that a whole model can be
// interpreted in seconds.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/arithmetic.h"
#include "ir/promotion.h"
#include "ir/reference.h"

namespace supple::reference {
namespace {

Number finish_dense(const ReferenceCall& call, double x, int64_t column) {
  const Attributes& at = call.node.attributes;
  if (call.node.operands[2]) x += as_real(element_at(call.operands[2], column));
  if (at.relu) return apply_elementwise(Op::max, x, 0.0);
  const double inner = (x + 0.044715 * x * x * x) * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return at.gelu ? x / 2 * (std::tanh(inner) + 1) : x;
}

/// The matrix at a row-major position among the leading axes.
template <class Wide>
std::vector<Wide> matrix_at(const Tensor& matrices, int64_t position) {
  const int64_t count = matrices.shape().end()[-2] * matrices.shape().end()[-1];
  return elements_of<Wide>(matrices, position * count, count);
}

/// A vector times a matrix. Each sum takes its terms in order.
template <class Wide>
std::vector<Wide> times(std::span<const Wide> row, const std::vector<Wide>& matrix,
                        int64_t columns) {
  std::vector<Wide> sums(columns);
  for (int64_t k = 0; k < std::ssize(row); ++k) {
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += row[k] * matrix[k * columns + column];
  }
  return sums;
}

/// `Wide` is `double`, or an unsigned integer, which wraps. `finish` takes a sum and its column.
template <class Wide>
Tensor multiply_in(const ReferenceCall& call, auto finish) {
  const Dims shape = call.dims(call.node.types[0].shape);
  const Tensor lhs = spread_batch(call.operands[0], shape);
  const Tensor rhs = spread_batch(call.operands[1], shape);
  const int64_t depth = lhs.shape().end()[-1];
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.end()[-1];
  std::vector<Wide> matrix;
  std::vector<Wide> sums;
  return tabulate(call, [&](int64_t position) -> Number {
    const int64_t row = position / columns;
    if (position % (rows * columns) == 0) matrix = matrix_at<Wide>(rhs, row / rows);
    if (position % columns == 0)
      sums = times<Wide>(elements_of<Wide>(lhs, row * depth, depth), matrix, columns);
    return finish(sums[position % columns], position % columns);
  });
}

}  // namespace

Tensor matmul(const ReferenceCall& call) {
  if (!is_float(call.operands[0].dtype())) {
    return multiply_in<std::uint64_t>(
        call, [](std::uint64_t sum, int64_t /*column*/) { return static_cast<int64_t>(sum); });
  }
  return multiply_in<double>(call, [&](double sum, int64_t column) {
    return call.node.op == Op::dense ? finish_dense(call, sum, column) : sum;
  });
}

Tensor matmul_blocks(const ReferenceCall& call) {
  const auto reals = [&](size_t i) {
    return call.node.operands[i]
               ? elements_of<double>(call.operands[i], 0, call.operands[i].element_count())
               : std::vector<double>();
  };
  const int64_t depth = call.operands[0].shape().end()[-1];
  const int64_t columns = call.operands[1].shape()[1];
  const int64_t step = call.node.attributes.step;
  const bool has_nibbles = call.operands[1].dtype() == DType::u8;
  const std::vector<double> scales = reals(2);
  const std::vector<double> zeros =
      call.node.operands[3] ? reals(3) : std::vector(scales.size(), has_nibbles ? 8.0 : 0.0);
  std::vector<double> weights(depth * columns);
  for (int64_t i = 0; i < depth * columns; ++i) {
    const auto [term, column] = std::div(i, columns);
    const int64_t row = has_nibbles ? term / 8 * 4 + term % 4 : term;
    auto code = std::get<int64_t>(element_at(call.operands[1], row * columns + column));
    if (has_nibbles) code = code >> (term & 4) & 15;
    const int64_t block = term / step * columns + column;
    weights[i] = (static_cast<double>(code) - zeros[block]) * scales[block];
  }
  std::vector<double> lhs = reals(0);
  const std::vector<double> lhs_scales = reals(4);
  for (size_t i = 0; !lhs_scales.empty() && i < lhs.size(); ++i) lhs[i] *= lhs_scales[i / step];
  std::vector<double> sums;
  return tabulate(call, [&](int64_t position) -> Number {
    if (position % columns == 0)
      sums = times<double>(std::span(lhs).subspan(position / columns * depth, depth), weights,
                           columns);
    return sums[position % columns];
  });
}

}  // namespace supple::reference
