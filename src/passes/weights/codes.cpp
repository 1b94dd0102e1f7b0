#include "passes/weights/codes.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/matrix.h"
#include "ir/interpreter.h"
#include "ops/known_values.h"
#include "ops/math.h"

namespace supple {
namespace {

using namespace ops;

bool is_single(Value parameter) { return !parameter || element_count(parameter.shape()) == 1; }

Value with_rank(Value parameter, int64_t rank) {
  return parameter && is_single(parameter) ? reshape(parameter, Shape(rank, 1)) : parameter;
}

/// Adds or takes 128, which flips the top bit. Weights come this way, so it has to be quick.
Value flipped(Value codes, DType dtype) {
  const std::optional<Tensor> known = known_codes(codes);
  if (!known) return cast(cast(codes, DType::i32) + (dtype == DType::u8 ? 128 : -128), dtype);
  const Tensor bytes = known->clone();
  for (std::byte& byte : std::span(bytes.data(), bytes.byte_count())) byte ^= std::byte{0x80};
  return constant(codes.graph(), Tensor::borrow(dtype, bytes.shape(), bytes.data(), bytes.owner()));
}

Tensor split_nibbles(const Tensor& given, int64_t count, DType dtype) {
  const Tensor bytes = given.dense();
  Dims shape = bytes.shape();
  const int64_t row_bytes = std::exchange(shape[shape.size() - 1], count);
  Tensor codes = Tensor::empty(dtype, shape);
  const int sign = dtype == DType::i8 ? 8 : 0;
  for (int64_t row = 0; row * count < codes.element_count(); ++row) {
    const auto* from = bytes.data<std::uint8_t>() + row * row_bytes;
    auto* to = codes.data<std::int8_t>() + row * count;
    for (int64_t i = 0; i < count; ++i)
      to[i] = static_cast<std::int8_t>(((from[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign);
  }
  return codes;
}

/// The same matrix with each column contiguous.
Tensor by_columns(const Tensor& matrix) { return turned(matrix).dense(); }

}  // namespace

bool Coded::is_uniform_along(int64_t axis) const {
  return std::ranges::all_of(Values{scale, zero},
                             [&](Value each) { return !each || size_along(each, axis) == 1; });
}

Coded Coded::shifted_to(DType dtype) const {
  if (codes.dtype() == dtype) return *this;
  Coded result = *this;
  result.codes = flipped(codes, dtype);
  result.zero = flipped(zero ? zero : full(codes, Shape(codes.rank(), 1), 0), dtype);
  return result;
}

Coded Coded::permuted(const Axes& order) const {
  Coded result = *this;
  for (Value* part : {&result.codes, &result.scale, &result.zero}) {
    if (*part) *part = permute(*part, order);
  }
  result.blocks.axis = std::ranges::find(order, blocks.axis) - order.begin();
  return result;
}

std::optional<Coded> coded_form(Value value) {
  if (is_widening(value)) return coded_form(value.operand(0));
  const Attributes& at = value.attributes();
  if (value.op() == Op::dequantize) {
    const Value codes = value.operand(0);
    if (size_of(codes.dtype()) > 1 || value.dtype() == DType::f64) return std::nullopt;
    return Coded{codes,
                 with_rank(value.operand(1), value.rank()),
                 with_rank(value.operand(2), value.rank()),
                 {at.axis, at.step},
                 at.approximate};
  }
  std::optional<Coded> inner =
      has_trait(value.op(), trait::view) ? coded_form(value.operand(0)) : std::nullopt;
  if (!inner) return std::nullopt;
  if (value.op() == Op::permute) return inner->permuted(at.axes);
  inner->codes = apply(value.op(), {inner->codes}, at);
  if (is_single(inner->scale) && is_single(inner->zero))
    return Coded{inner->codes,
                 with_rank(inner->scale, value.rank()),
                 with_rank(inner->zero, value.rank()),
                 {},
                 inner->allows_rounding};
  // A slice that drops the padding of the last block keeps every scale.
  const auto [axis, step] = inner->blocks;
  const bool keeps_blocks =
      value.op() == Op::slice && step > 1 && at.axis == axis && at.start == 0 && at.step == 1 &&
      sym::ceil_div(at.size, step) == sym::ceil_div(size_along(value.operand(0), axis), step);
  return keeps_blocks ? inner : std::nullopt;
}

std::optional<Tensor> known_codes(Value value) {
  if (const Tensor* tensor = constant_of(value)) return *tensor;
  if (!static_dims(value.shape())) return std::nullopt;
  if (value.op() != Op::nibbles && !has_trait(value.op(), trait::view))
    return fold(value.node(), 3);
  const std::optional<Tensor> operand = known_codes(value.operand(0));
  bool is_fixed = operand.has_value();
  for_each_size(value.attributes(), [&](Expr size) { is_fixed = is_fixed && size.is_constant(); });
  if (!is_fixed) return std::nullopt;
  if (value.op() == Op::nibbles)
    return split_nibbles(*operand, value.attributes().size.constant(), value.dtype());
  return interpret_node(value.node(), std::vector{*operand});
}

Tensor column_sums(const Tensor& matrix) {
  const auto [rows, columns] = std::pair(matrix.shape()[0], matrix.shape()[1]);
  const auto [down, across] = std::pair(matrix.strides()[0], matrix.strides()[1]);
  Tensor result = Tensor::empty(DType::i32, {columns});
  auto* sums = result.data<std::uint32_t>();
  std::fill_n(sums, columns, 0);
  const auto* codes = matrix.data<std::int8_t>();
  // The inner loop follows the order of memory.
  for (int64_t outer = 0; outer < (down < across ? columns : rows); ++outer) {
    if (down < across) {
      for (int64_t row = 0; row < rows; ++row) sums[outer] += codes[outer * across + row * down];
    } else {
      for (int64_t i = 0; i < columns; ++i) sums[i] += codes[outer * down + i * across];
    }
  }
  return result;
}

Tensor pair_rows(const Tensor& codes) {
  const Tensor columns = by_columns(codes);
  const int64_t terms = codes.shape()[0];
  const int64_t rows = divide_up(terms, 8) * 4;
  const Tensor bytes = Tensor::empty(DType::u8, {codes.shape()[1], rows});
  const int bias = codes.dtype() == DType::i8 ? 8 : 0;
  for (int64_t column = 0; column < codes.shape()[1]; ++column) {
    const auto* from = columns.data<std::int8_t>() + column * terms;
    const auto code = [&](int64_t term) { return term < terms ? from[term] + bias : 0; };
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t low = row / 4 * 8 + row % 4;
      bytes.data<std::uint8_t>()[column * rows + row] =
          static_cast<std::uint8_t>(code(low) | code(low + 4) << 4);
    }
  }
  return bytes.view({rows, codes.shape()[1]}, {1, rows});
}

Tensor unpair_rows(const Tensor& bytes, int64_t rows) {
  const Tensor columns = by_columns(bytes);
  const Tensor codes = Tensor::empty(DType::u8, {bytes.shape()[1], rows});
  for (int64_t i = 0; i < codes.element_count(); ++i) {
    const auto [column, term] = std::div(i, rows);
    const std::uint8_t pair =
        columns.data<std::uint8_t>()[column * bytes.shape()[0] + term / 8 * 4 + term % 4];
    codes.data<std::uint8_t>()[i] = pair >> (term & 4) & 15;
  }
  return codes.view({rows, bytes.shape()[1]}, {1, rows});
}

}  // namespace supple
