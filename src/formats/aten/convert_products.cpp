// ATen's matrix products, and the two of ours that quantised layers are traced as.
#include "formats/aten/call.h"
#include "ops/quantize.h"

namespace supple::aten {
namespace {

using namespace ops;

Converter product_with(AtenCall::Name rhs) {
  return [rhs](AtenCall& call) { return matmul(call.input(), call.value(rhs)); };
}

bool is_number(Value x, double number) {
  const std::optional<Number> known = single_number(x);
  return known && as_real(*known) == number;
}

/// `beta * self + alpha * product`. With a `beta` of 0, not even a NaN in `self` counts.
Value add_to_input(AtenCall& call, Value product) {
  const Value x = call.input();
  const auto scaled = [&](Value term, Value factor) {
    return is_number(factor, 1) ? term : term * cast(factor, term.dtype());
  };
  const Value beta = call.value("beta", 1);
  product = scaled(product, call.value("alpha", 1));
  Value addend = scaled(widen(x), beta);
  if (!single_number(beta)) addend = where(eq(beta, 0), full(addend, {}, 0), addend);
  const Value total = is_number(beta, 0) ? product : product + addend;
  return cast(broadcast(total, product.shape()), x.dtype());
}

Converter add_product(AtenCall::Name lhs, AtenCall::Name rhs) {
  return [=](AtenCall& call) {
    return add_to_input(call, matmul(widen(call.value(lhs)), widen(call.value(rhs))));
  };
}

Value add_summed_products(AtenCall& call) {
  const Value products = matmul(widen(call.value("batch1")), widen(call.value("batch2")));
  return add_to_input(call,
                      cast(apply(Op::reduce_sum, {products}, {.axes = {0}}), products.dtype()));
}

Value linear(AtenCall& call) {
  const Value x = call.input();
  const Value weight = widen(call.value("weight"));
  const Value y = matmul(widen(x), weight.rank() == 1 ? weight : transpose(weight));
  const Value bias = call.optional("bias");
  return cast(bias ? y + widen(bias) : y, x.dtype());
}

/// Each operand is 8-bit codes, less their zero point if they have one. Sums are exact, in i32.
Value multiply_codes(Value lhs, Value lhs_zero, Value rhs, Value rhs_zero) {
  for (const Value codes : {lhs, rhs}) {
    if (codes.dtype() != DType::u8 && codes.dtype() != DType::i8)
      throw Unsupported{"its operands must be 8-bit integers"};
  }
  return matmul(dequantize(lhs, {}, lhs_zero), dequantize(rhs, {}, rhs_zero));
}

Value integer_linear(AtenCall& call) {
  const Value zeros = call.optional("zeros");
  return multiply_codes(call.input(), call.optional("x_zero"), transpose(call.value("codes")),
                        zeros ? transpose(zeros) : zeros);
}

/// `codes` is [results, terms], and each scale and zero point covers `block` terms.
Value multiply_by_decoded(Value x, Value codes, Value scales, Value zeros, int64_t block) {
  const Value weight = dequantize(codes, cast(scales, DType::f32), zeros, {1, block});
  return matmul(cast(x, DType::f32), transpose(weight));
}

Value weight_only_linear(AtenCall& call) {
  Value codes = call.value("codes");
  if (call.flag("are_nibbles")) codes = nibbles(codes, size_along(codes, 1) * 2, DType::i8);
  return multiply_by_decoded(call.input(), codes, call.value("scales"), call.optional("zeros"),
                             call.integer("block"));
}

Value int8_weight_product(AtenCall& call) {
  const Value x = call.input();
  const Value scales = unsqueeze(call.value("scales"), 1);
  return cast(multiply_by_decoded(x, call.value("mat2"), scales, {}, 1), x.dtype());
}

}  // namespace

Converters product_converters() {
  return {
      {"_int_mm", [](AtenCall& c) { return multiply_codes(c.input(), {}, c.value("mat2"), {}); }},
      {"_weight_int8pack_mm", int8_weight_product},
      {"addbmm", add_summed_products},
      {"addmm", add_product("mat1", "mat2")},
      {"addmv", add_product("mat", "vec")},
      {"baddbmm", add_product("batch1", "batch2")},
      {"bmm", product_with("mat2")},
      {"dot", product_with("tensor")},
      {"integer_linear", integer_linear},
      {"linear", linear},
      {"matmul", product_with("other")},
      {"mm", product_with("mat2")},
      {"mv", product_with("vec")},
      {"outer", [](AtenCall& c) { return unsqueeze(c.input(), 1) * c.value("vec2"); }},
      {"vdot", product_with("other")},
      {"weight_only_linear", weight_only_linear},
  };
}

}  // namespace supple::aten
