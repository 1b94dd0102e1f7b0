#include "passes/weights/lower_quantized.h"

#include <algorithm>
#include <limits>

#include "base/integers.h"
#include "ir/constant.h"
#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/expand.h"
#include "ops/math.h"
#include "ops/windows.h"
#include "passes/weights/codes.h"
#include "passes/weights/exact_halves.h"
#include "passes/weights/rounding.h"

namespace supple {
namespace {

using namespace ops;

/// With more terms, a sum of bytes could overflow where the floats that they stand for do not.
constexpr int64_t max_scaled_terms = 1 << 15;

bool is_all(Value parameter, double number) {
  const std::optional<Tensor> known = known_codes(parameter);
  if (!known) return false;
  const Tensor reals = converted(*known, DType::f64);
  return std::ranges::count(std::span(reals.data<double>(), reals.element_count()), number) ==
         reals.element_count();
}

/// As i32, or absent if it is 0.
Value offset_of(Value zero) { return zero && !is_all(zero, 0) ? cast(zero, DType::i32) : Value(); }

/// Turns sums of products of codes into sums of products of their values.
///
/// `columns` and `rows` give the sums of the right operand's columns, and of the left one's rows.
Value finish_sums(Value sums, const Coded& lhs, const Coded& rhs, Expr terms,
                  FunctionRef<Value()> columns, FunctionRef<Value()> rows) {
  const Value lhs_zero = offset_of(lhs.zero);
  if (lhs_zero) sums = sums - lhs_zero * columns();
  if (const Value rhs_zero = offset_of(rhs.zero)) {
    const Value count = cast(size(sums.graph(), terms), DType::i32);
    sums = sums - rhs_zero * (lhs_zero ? rows() - lhs_zero * count : rows());
  }
  return lhs.scale ? cast(sums, DType::f32) * (widen(lhs.scale) * widen(rhs.scale)) : sums;
}

Value sums_along(Value codes, int64_t axis) { return cast(sum(codes, {axis}), DType::i32); }

bool can_multiply_codes(const std::optional<Coded>& lhs, const std::optional<Coded>& rhs,
                        Expr terms) {
  return lhs && rhs && bool(lhs->scale) == bool(rhs->scale) &&
         (!lhs->scale || terms.range().high <= max_scaled_terms);
}

Value byte_product(const Coded& given_lhs, const Coded& given_rhs) {
  const Coded lhs = given_lhs.shifted_to(DType::u8);
  const Coded rhs = given_rhs.shifted_to(DType::i8);
  Graph& graph = lhs.codes.graph();
  const std::optional<Tensor> weight =
      rhs.codes.rank() == 2 ? known_codes(rhs.codes) : std::nullopt;
  const Value sums =
      apply(Op::matmul_bytes, {lhs.codes, weight ? constant(graph, *weight) : rhs.codes});
  return finish_sums(
      sums, lhs, rhs, size_along(lhs.codes, -1),
      [&] { return weight ? constant(graph, column_sums(*weight)) : sums_along(rhs.codes, -2); },
      [&] { return sums_along(lhs.codes, -1); });
}

bool has_four_bits(Value codes) {
  codes = behind_views(codes);
  return codes.op() == Op::nibbles;
}

Tensor smallest_scales(const Tensor& scales) {
  if (scales.dtype() == DType::f16) return scales;
  Tensor wide = scales.dtype() == DType::f32 ? scales.dense() : converted(scales, DType::f32);
  return fits_f16(wide) ? exact_halves(wide, DType::f16) : wide;
}

Value block_product(Value x, const Coded& given) {
  const std::optional<Dims> sizes = static_dims(given.codes.shape());
  if (!given.scale || !sizes || sizes->size() != 2 || (*sizes)[0] * (*sizes)[1] == 0 ||
      size_along(x, -1) != (*sizes)[0])
    return {};
  const bool is_blocked = !given.is_uniform_along(0);
  const int64_t step = is_blocked ? given.blocks.step : round_up((*sizes)[0], 8);
  if (step % 8 != 0 || (given.blocks.step > 1 && given.blocks.axis != 0)) return {};
  const bool has_nibbles = has_four_bits(given.codes);
  const Coded weight = has_nibbles ? given : given.shifted_to(DType::i8);
  const std::optional<Tensor> codes = known_codes(weight.codes);
  const Shape blocks = {divide_up((*sizes)[0], step), (*sizes)[1]};
  const std::optional<Tensor> scales = known_codes(broadcast(weight.scale, blocks));
  Value zero = weight.zero ? weight.zero : full(weight.codes, {}, 0);
  const std::optional<Tensor> zeros = known_codes(broadcast(zero, blocks));
  if (!codes || !scales || !zeros) return {};

  Graph& graph = x.graph();
  // Signed nibbles are stored with 8 added.
  const int bias = has_nibbles && codes->dtype() == DType::i8 ? 8 : 0;
  zero = is_all(zero, (has_nibbles ? 8 : 0) - bias)
             ? Value()
             : constant(graph, converted(*zeros, DType::f16));
  if (zero && bias != 0) zero = zero + bias;
  Values operands = {x, constant(graph, has_nibbles ? pair_rows(*codes) : *codes),
                     constant(graph, smallest_scales(*scales)), zero};
  if (weight.allows_rounding && (*sizes)[0] % step == 0) {
    const Values rounded = rounded_blocks(x, step);
    operands[0] = rounded[0];
    operands.insert(operands.end(), rounded.begin() + 1, rounded.end());
  }
  return apply(Op::matmul_blocks, std::move(operands), {.step = step});
}

Value lower_matmul(Value product) {
  const Value x = product.operand(0);
  const std::optional<Coded> lhs = coded_form(x);
  const std::optional<Coded> rhs = coded_form(product.operand(1));
  const auto is_plain = [](const Coded& side, int64_t axis) {
    return side.blocks.step == 1 && side.is_uniform_along(axis);
  };
  if (can_multiply_codes(lhs, rhs, size_along(x, -1)) && is_plain(*lhs, -1) && is_plain(*rhs, -2))
    return byte_product(*lhs, *rhs);
  return rhs && computed_in(x.dtype()) == DType::f32 ? block_product(widen(x), *rhs) : Value();
}

Value byte_convolution(Value conv, const Coded& images, const Coded& weight) {
  Axes order = first_axes(conv.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const Coded x = images.shifted_to(DType::u8).permuted(order);
  Coded filters = weight.shifted_to(DType::i8).permuted(order);
  const std::span<const Expr> sizes = filters.codes.shape();
  const Expr terms = element_count(sizes.subspan(1));
  const std::optional<Tensor> matrix =
      known_codes(transpose(reshape(filters.codes, {sizes[0], terms})));
  if (!matrix) return {};
  for (Value* parameter : {&filters.scale, &filters.zero}) {
    if (*parameter) *parameter = flatten(*parameter);
  }
  Graph& graph = conv.graph();
  Attributes at = conv.attributes();
  at.shape.assign(sizes.begin() + 1, sizes.end() - 1);
  const auto sums_with = [&](Value columns) {
    return apply(Op::convolve_bytes,
                 {x.codes, columns, x.zero ? flatten(x.zero) : full(x.codes, {}, 0)}, at);
  };
  const Value y = finish_sums(
      sums_with(constant(graph, *matrix)), x, filters, terms,
      [&] { return constant(graph, column_sums(*matrix)); },
      [&] { return sums_with(full(filters.codes, {terms, 1}, 1)); });
  return channels_first(conv.operand(2) ? y + widen(conv.operand(2)) : y);
}

/// A constant's `dequantize` as the primitives that folding can compute.
Value decoded(Value value) {
  if (value.op() == Op::dequantize && known_codes(value.operand(0))) {
    Values operands = value.node().operands;
    for (Value& operand : operands) {
      if (const auto known = operand ? known_codes(operand) : std::nullopt)
        operand = constant(value.graph(), *known);
    }
    return expand(apply(Op::dequantize, operands, value.attributes()).node())[0];
  }
  const bool is_wrapped = has_trait(value.op(), trait::view) || is_widening(value);
  const Value inner = is_wrapped ? decoded(value.operand(0)) : Value();
  return inner ? apply(value.op(), {inner}, value.attributes()) : inner;
}

Value lower_convolution(Value conv) {
  const std::optional<Coded> x = coded_form(conv.operand(0));
  const std::optional<Coded> weight = coded_form(conv.operand(1));
  const Expr terms = element_count(std::span(conv.operand(1).shape()).subspan(1));
  bool takes_bytes = can_multiply_codes(x, weight, terms) && conv.attributes().groups == 1 &&
                     conv.rank() <= 5 && x->blocks.step == 1 && weight->blocks.step == 1;
  for (int64_t axis = 1; takes_bytes && axis < conv.rank(); ++axis)
    takes_bytes = x->is_uniform_along(axis) && weight->is_uniform_along(axis);
  if (const Value y = takes_bytes ? byte_convolution(conv, *x, *weight) : Value()) return y;
  Values operands = conv.node().operands;
  // Sums of so few products of bytes are exact in f32, which has kernels for groups.
  const bool suits_floats = x && weight && !x->scale && !weight->scale &&
                            terms.range().high <= (1 << 24) / (255 * 255) && !operands[2];
  for (Value& operand : operands) {
    if (const Value plain = operand ? decoded(operand) : Value()) operand = plain;
    if (operand && suits_floats) operand = cast(operand, DType::f32);
  }
  return operands != conv.node().operands ? apply(Op::conv, operands, conv.attributes()) : Value();
}

Value lowered(Value value) {
  switch (value.op()) {
    case Op::matmul: return lower_matmul(value);
    case Op::conv: return lower_convolution(value);
    case Op::gather:
      if (value.operand(0).op() != Op::dequantize || value.node().operands.size() != 2) return {};
      return gather_before_decoding(value.operand(0), value.operand(1), value.attributes());
    default: return {};
  }
}

}  // namespace

Graph lower_quantized(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    const Value result = lowered(value);
    return result ? broadcast(cast(result, value.dtype()), value.shape()) : result;
  });
}

}  // namespace supple
