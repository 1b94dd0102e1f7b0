// ONNX Runtime's ops on weights that are quantised in blocks, to 2, 4 or 8 bits.
#include "formats/onnx/narrow_types.h"
#include "formats/onnx/quantization.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"

namespace supple::onnx {
namespace {

using namespace ops;

int64_t bits_of(OnnxCall& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits must be 2, 4 or 8, not {}", bits);
  return bits;
}

/// The zero point of unsigned codes that are given none.
Value middle_code(Value codes, int64_t bits) { return full(codes, {}, int64_t{1} << (bits - 1)); }

/// `x` under a shape with as many elements. A constant stays one.
Value expect_count(Value x, const Shape& shape, std::string_view what, std::string_view layout) {
  x.graph().require({sym::Relation::equal, element_count(x.shape()), element_count(shape)}, [&] {
    return strformat("the {} {} do not fit {}: they should be [{}]", what, x.type(), layout,
                     join(shape));
  });
  const Value shaped = reshape(x, shape);
  const std::optional<Tensor> folded = fold(shaped.node());
  return folded ? constant(x.graph(), *folded) : shaped;
}

/// The weight of a `MatMulNBits`, as [N, K].
Value blocked_weight(OnnxCall& call, Expr rows, Expr depth) {
  const int64_t bits = bits_of(call);
  Blocks blocks{1, call.count("block_size")};
  if (checked_mul(blocks.step, bits) % 8 != 0)
    fail("blocks of {} codes of {} bits are not whole bytes", blocks.step, bits);
  const Expr count = sym::ceil_div(depth, blocks.step);
  const std::string layout =
      strformat("N={} and K={} in blocks of {} codes of {} bits", rows, depth, blocks.step, bits);
  const auto codes_in = [&](Value bytes, Expr size, std::string_view what) {
    if (bytes.dtype() != DType::u8) fail("the {} must be u8, not {}", what, bytes.type());
    const Shape shape = {rows, sym::ceil_div(size * bits, 8)};
    return unpack_codes(expect_count(bytes, shape, what, layout), bits, size, DType::u8);
  };
  Value codes = codes_in(call.input(1), count * blocks.step, "weights");
  Value scale = expect_count(call.input(2), {rows, count}, "scales", layout);
  Value zero = call.optional_input(3);
  if (!zero) {
    zero = middle_code(codes, bits);
  } else if (is_float(zero.dtype())) {
    zero = expect_count(zero, {rows, count}, "zero points", layout);
  } else {
    zero = codes_in(zero, count, "zero points");
  }
  if (const Value given = call.optional_input(4)) {
    // It names the block of each column, and may go on into the padding.
    const Value groups = slice(flatten(given), 0, 0, depth);
    codes = slice(codes, 1, 0, depth);
    scale = take(scale, 1, groups);
    if (zero.rank() > 0) zero = take(zero, 1, groups);
    blocks = {};
  }
  const bool is_approximate = call.integer("accuracy_level", 0) == 4;
  if (is_integer(zero.dtype())) {
    return apply(Op::dequantize, {codes, scale, zero},
                 {.axis = blocks.axis, .step = blocks.step, .approximate = is_approximate});
  }
  const Value steps = dequantize(codes, {}, {}) - widen(for_each_code(zero, codes, blocks));
  return cast(steps * for_each_code(scale, codes, blocks), scale.dtype());
}

Value matmul_n_bits(OnnxCall& call) {
  call.expect_default("weight_prepacked", 0);
  const int64_t rows = call.count("N");
  const int64_t depth = call.count("K");
  const Value weight = slice(blocked_weight(call, rows, depth), 1, 0, depth);
  const Value y = matmul(call.input(0), transpose(weight));
  const Value bias = call.optional_input(5);
  return bias ? y + expect_shape(bias, {rows}, "the bias") : y;
}

/// The codes and the zero points of a table, which come as bytes unless their type is narrow.
Quantized table_of(OnnxCall& call) {
  Quantized table{call.input(0), call.input(2), call.optional_input(3)};
  if (table.zero && type_name(call.datum(3)) != type_name(call.datum(0))) {
    fail("the zero points are {}, but the codes are {}", type_name(call.datum(3)),
         type_name(call.datum(0)));
  }
  const int64_t bits = bits_of(call);
  if (call.datum(0).narrow != nullptr) return table;
  if (table.codes.dtype() != DType::u8) fail("it cannot take {}", table.codes.type());
  table.codes =
      unpack_codes(table.codes, bits, size_along(table.codes, -1) * (8 / bits), DType::u8);
  if (!table.zero) return {table.codes, table.scale, middle_code(table.codes, bits)};
  Shape packed = table.scale.shape();
  const Expr size = size_along(table.scale, -1);
  packed.back() = sym::ceil_div(size * bits, 8);
  table.zero =
      unpack_codes(expect_shape(table.zero, packed, "the zero points"), bits, size, DType::u8);
  return table;
}

Value gather_block_quantized(OnnxCall& call) {
  const auto [codes, scale, zero] = table_of(call);
  const Attributes gather{.axis = normalize_axis(call.integer("gather_axis", 0), codes.rank()),
                          .wrap = true};
  Blocks blocks{normalize_axis(call.integer("quantize_axis", 1), codes.rank())};
  blocks.step = is_float(codes.dtype()) && call.integer("block_size", 128) == 0
                    ? std::max<int64_t>(fixed(codes.shape()[blocks.axis], "the table's size"), 1)
                    : call.count("block_size", 128);
  const Value index = call.input(1);
  const Expr length = codes.shape()[gather.axis];
  const Value is_inside =
      ge(index, size(call.graph(), -length)) & lt(index, size(call.graph(), length));
  const auto pick = [&](Value table) {
    return gather_before_decoding(table, where(is_inside, index, 0), gather);
  };
  Value y;
  if (is_float(codes.dtype())) {
    if (zero) fail("floats take no zero points");
    // The scales of floats may be shared along the other axes.
    Shape shape = codes.shape();
    shape[blocks.axis] = sym::ceil_div(shape[blocks.axis], blocks.step);
    const Value factors = for_each_code(broadcast(scale, shape), codes, blocks);
    y = cast(pick(codes) * pick(broadcast(factors, codes.shape())), scale.dtype());
  } else {
    y = pick(dequantize(codes, per_block(scale, codes, blocks, "scale"), zero, blocks));
  }
  const Shape trailing(codes.rank() - gather.axis - 1, 1);
  return where(reshape(is_inside, joined({index.shape(), trailing})), y, 0);
}

}  // namespace

Converters block_converters() {
  return {
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
  };
}

}  // namespace supple::onnx
