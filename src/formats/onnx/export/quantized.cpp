// The limits on dtypes and zero points are those of ONNX Runtime's kernels for the CPU.
#include "formats/onnx/export/quantized.h"

#include <algorithm>
#include <bit>

#include "formats/onnx/export/exporter.h"
#include "ir/interpreter.h"
#include "ir/rewrite.h"
#include "ops/expand.h"
#include "ops/known_values.h"
#include "ops/math.h"
#include "ops/quantize.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// A node of the file whose one result has the type of `like`. Operands may be absent.
Value file_node(Source& source, KeptNode node, Values operands, Value like) {
  while (!operands.back()) operands.pop_back();
  for (const Value operand : operands) node.has_input.push_back(bool(operand));
  std::erase(operands, Value());
  node.outputs = {KeptNode::Output::typed};
  const Attributes attributes{.host = std::make_shared<HostFunction>(node.op),
                              .results = {like.type()}};
  source.kept.emplace(attributes.host, std::move(node));
  return apply(Op::host_call, std::move(operands), attributes);
}

/// The value as a constant, if a few nodes make it from constants.
Value precomputed(Value value) {
  constexpr int longest_chain = 6;
  const std::optional<Tensor> folded = fold(value.node(), longest_chain);
  return folded ? constant(value.graph(), *folded) : value;
}

/// A scale or a zero point with rank 0, if it is a constant whose elements are all equal.
Value collapsed(Value parameter) {
  if (!parameter) return parameter;
  if (element_count(parameter.shape()) == 1) return precomputed(reshape(parameter, {}));
  const Tensor* tensor = constant_of(parameter);
  if (tensor == nullptr || tensor->element_count() == 0) return parameter;
  for (int64_t i = 1; i < tensor->element_count(); ++i) {
    if (element_at(*tensor, i) != element_at(*tensor, 0)) return parameter;
  }
  return full(parameter, {}, element_at(*tensor, 0));
}

/// Whether a scale or a zero point is the same along all axes but this one.
bool varies_only_along(Value parameter, int64_t axis) {
  if (!parameter || parameter.rank() == 0) return true;
  return std::ranges::all_of(first_axes(parameter.rank()), [&](int64_t other) {
    return other == axis || parameter.shape()[other] == 1;
  });
}

/// Such a parameter as a vector that is as long as that axis of `x`.
Value vector_along(Value parameter, Value x, int64_t axis) {
  return parameter ? precomputed(broadcast(flatten(parameter), {x.shape()[axis]})) : parameter;
}

/// An operand of an integer product: 8-bit codes, less a zero point that may be absent.
struct Difference {
  Value codes;
  Value zero;

  [[nodiscard]] bool has_one_zero() const { return !zero || zero.rank() == 0; }

  /// The same differences, from codes in u8.
  [[nodiscard]] Difference as_unsigned() const {
    if (codes.dtype() == DType::u8) return *this;
    const auto shifted = [](Value x) {
      return precomputed(cast(cast(x, DType::i32) + 128, DType::u8));
    };
    return {shifted(codes), shifted(zero ? zero : full(codes, {}, 0))};
  }
};

std::optional<Difference> difference_in(Value value) {
  if (value.op() == Op::permute && value.operand(0).op() == Op::dequantize)
    value = view_before_decoding(value);
  if (value.op() != Op::dequantize || value.operand(1) || value.attributes().step != 1 ||
      size_of(value.operand(0).dtype()) != 1)
    return std::nullopt;
  return Difference{precomputed(value.operand(0)), collapsed(value.operand(2))};
}

Value as_integer_matmul(Source& source, Value product) {
  std::optional<Difference> lhs = difference_in(product.operand(0));
  std::optional<Difference> rhs = difference_in(product.operand(1));
  if (!lhs || !rhs) return {};
  // Without VNNI, ONNX Runtime's sums of u8 times i8 saturate, and those of u8 times u8 do not. A
  // product with one zero point is a file's own, and keeps the form that its maker chose.
  if (constant_of(rhs->codes) != nullptr && !(lhs->zero && lhs->has_one_zero()))
    rhs = rhs->as_unsigned();
  if (!rhs->has_one_zero()) {
    if (rhs->codes.rank() != 2 || !varies_only_along(rhs->zero, 1)) return {};
    rhs->zero = vector_along(rhs->zero, rhs->codes, 1);
  }
  if (rhs->codes.dtype() == DType::u8) lhs = lhs->as_unsigned();
  const auto times_rhs = [&](Value codes, Value zero) {
    return file_node(source, {.op = "MatMulInteger"}, {codes, rhs->codes, zero, rhs->zero},
                     matmul(dequantize(codes, {}, {}), product.operand(1)));
  };
  if (lhs->has_one_zero()) return reshape(times_rhs(lhs->codes, lhs->zero), product.shape());
  if (lhs->zero.shape().back() != 1) return {};
  // A zero point for each row takes that many times each column's sum from it.
  const Value sums = times_rhs(full(lhs->codes, {1, lhs->codes.shape().back()}, 1), {});
  return reshape(times_rhs(lhs->codes, {}) - cast(lhs->zero, DType::i32) * sums, product.shape());
}

Value as_integer_conv(Source& source, Value y) {
  const std::optional<Difference> x = difference_in(y.operand(0));
  const std::optional<Difference> weight = difference_in(y.operand(1));
  const Sliding sliding = sliding_of(y.node());
  const std::optional<Dims> settings = static_dims(y.attributes().pads);
  if (!x || !weight || !x->has_one_zero() || !weight->has_one_zero() || !settings ||
      std::ranges::any_of(*settings, [](int64_t amount) { return amount < 0; }) ||
      !static_dims(joined({sliding.size, sliding.strides, sliding.dilations})))
    return {};
  const Difference image = x->as_unsigned();
  const Difference filters = weight->as_unsigned();
  const Value sums = file_node(source, {.op = "ConvInteger", .fields = conv_fields(y.node())},
                               {image.codes, filters.codes, image.zero, filters.zero}, y);
  return y.operand(2) ? sums + per_channel(y.operand(2), y.rank()) : sums;
}

/// Whether each of these codes in u8 is known to be below 16.
bool fits_nibbles(Value codes) {
  if (codes.op() == Op::nibbles) return true;
  const Value highest = precomputed(reduce(Op::reduce_max, codes, first_axes(codes.rank())));
  const std::optional<Number> known = single_number(highest);
  return known && as_real(*known) < 16;
}

/// Rows of 4-bit codes in u8 as bytes, with a 0 after an odd row.
Value packed_nibbles(Value codes) {
  if (codes.op() == Op::nibbles) return codes.operand(0);
  const Expr count = sym::ceil_div(codes.shape()[1], 2);
  const Value even = pad(codes, 1, 0, 2 * count - codes.shape()[1], full(codes, {}, 0));
  return slice(even, 1, 0, count, 2) + slice(even, 1, 1, count, 2) * 16;
}

/// A constant matrix as [rows, count, size], with zeros to fill each row's last block.
Value in_whole_blocks(Value bytes, Expr count, int64_t size) {
  const Value fill = full(bytes, {}, 0);
  const Value padded = apply(Op::pad, {bytes, fill}, {.axis = 1, .size = count * size});
  if (padded.shape() != bytes.shape()) {
    bytes = constant(bytes.graph(),
                     interpret_node(padded.node(), {*constant_of(bytes), *constant_of(fill)}));
  }
  return precomputed(reshape(bytes, {bytes.shape()[0], count, size}));
}

Value as_blocked_matmul(Source& source, Value product) {
  Value weight = product.operand(1);
  if (weight.op() != Op::permute || weight.attributes().axes != Axes{1, 0}) return {};
  weight = weight.operand(0);
  const std::optional<Dims> sizes = static_dims(weight.shape());
  if (const Attributes& cut = weight.attributes();
      weight.op() == Op::slice && cut.axis == 1 && cut.start == 0 && cut.step == 1)
    weight = weight.operand(0);
  const Attributes& at = weight.attributes();
  if (weight.op() != Op::dequantize || !sizes || at.axis != 1 || at.step < 16 || at.step > 256 ||
      !std::has_single_bit(static_cast<uint64_t>(at.step)) ||
      (weight.dtype() != DType::f32 && weight.dtype() != DType::f16))
    return {};
  Difference stored{weight.operand(0), collapsed(weight.operand(2))};
  if (constant_of(stored.codes) != nullptr && stored.codes.dtype() == DType::i8)
    stored = stored.as_unsigned();
  const Value codes = stored.codes;
  const int64_t bits = codes.op() == Op::nibbles ? 4 : 8;
  const Value bytes = bits == 4 ? codes.operand(0) : codes;
  const Shape blocks = {(*sizes)[0], sym::ceil_div((*sizes)[1], at.step)};
  if (codes.dtype() != DType::u8 || constant_of(bytes) == nullptr ||
      sym::ceil_div(codes.shape()[1], at.step) != blocks[1])
    return {};
  Value zero = stored.zero ? stored.zero : full(codes, {}, 0);
  const std::optional<Number> only = single_number(zero);
  if (only == Number(int64_t{1} << (bits - 1))) {
    zero = {};
  } else if (bits == 8) {
    zero = broadcast(zero, blocks);
  } else if (fits_nibbles(zero)) {
    zero = packed_nibbles(broadcast(zero, blocks));
  } else {
    return {};
  }
  source.domains.try_emplace("com.microsoft", 1);
  const KeptNode node{.op = "MatMulNBits",
                      .domain = "com.microsoft",
                      .fields = field(7, "com.microsoft") + integer("N", (*sizes)[0]) +
                                integer("K", (*sizes)[1]) + integer("bits", bits) +
                                integer("block_size", at.step) +
                                integer("accuracy_level", at.approximate ? 4 : 0)};
  return file_node(
      source, node,
      {product.operand(0), in_whole_blocks(bytes, blocks[1], at.step * bits / 8),
       precomputed(broadcast(weight.operand(1), blocks)), zero ? precomputed(zero) : zero},
      product);
}

/// Whether ONNX's op takes the dtypes of this `quantize` or `dequantize`.
bool has_linear_dtypes(Value value, int64_t opset) {
  const bool quantizes = value.op() == Op::quantize;
  const Value scale = value.operand(1);
  const DType codes = quantizes ? value.dtype() : value.operand(0).dtype();
  if (!scale || (quantizes && value.operand(0).dtype() != scale.dtype())) return false;
  // ONNX Runtime divides f16 in f32.
  if (scale.dtype() != DType::f32 && (quantizes || scale.dtype() != DType::f16 || opset < 19))
    return false;
  if (const Value zero = collapsed(value.operand(2)); codes == DType::i32)
    return !quantizes && (!zero || single_number(zero) == Number(int64_t{0}));
  if (codes != DType::i16) return size_of(codes) == 1;
  const Attributes& at = value.attributes();
  return opset >= 21 && (!quantizes || CodeRange{at.low, at.high} == range_of(codes));
}

Value as_linear_op(Source& source, Value value, int64_t opset) {
  if (!has_linear_dtypes(value, opset)) return {};
  const Attributes& at = value.attributes();
  Values operands = value.node().operands;
  const auto parameters = std::span(operands).subspan(1);
  const Axes axes = first_axes(value.rank());
  const auto only_axis = std::ranges::find_if(axes, [&](int64_t axis) {
    return varies_only_along(parameters[0], axis) && varies_only_along(parameters[1], axis);
  });
  const auto is_single = [](Value given) { return !given || element_count(given.shape()) == 1; };
  KeptNode node{.op = value.op() == Op::quantize ? "QuantizeLinear" : "DequantizeLinear"};
  if (std::ranges::all_of(parameters, is_single)) {
    for (Value& parameter : parameters) parameter = collapsed(parameter);
  } else if (at.step == 1 && only_axis != axes.end()) {
    for (Value& parameter : parameters) parameter = vector_along(parameter, value, *only_axis);
    node.fields = integer("axis", *only_axis);
  } else if (at.step > 1 && opset >= 21) {
    Shape blocks = value.shape();
    blocks[at.axis] = sym::ceil_div(blocks[at.axis], at.step);
    for (Value& parameter : parameters) {
      if (parameter) parameter = precomputed(broadcast(parameter, blocks));
    }
    node.fields = integer("axis", at.axis) + integer("block_size", at.step);
  } else {
    return {};
  }
  const Value y = file_node(source, std::move(node), operands, value);
  if (value.op() == Op::dequantize || CodeRange{at.low, at.high} == range_of(y.dtype())) return y;
  return file_node(source, {.op = "Clip"}, {y, full(y, {}, at.low), full(y, {}, at.high)}, y);
}

}  // namespace

Graph spell_quantized_ops(const Graph& graph, int64_t opset, Source& source) {
  const Graph with_products = rewrite_values(graph, [&](Value value) {
    if (value.op() == Op::conv) return as_integer_conv(source, value);
    if (value.op() != Op::matmul) return Value();
    return (is_float(value.dtype()) ? as_blocked_matmul : as_integer_matmul)(source, value);
  });
  return rewrite_values(with_products, [&](Value value) {
    if (value.op() == Op::nibbles) return expand(value.node())[0];
    if (value.op() != Op::quantize && value.op() != Op::dequantize) return Value();
    const Value whole = as_linear_op(source, value, opset);
    return whole ? whole : expand(value.node())[0];
  });
}

}  // namespace supple::onnx
