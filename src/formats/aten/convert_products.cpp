// ATen's matrix products.
#include "formats/aten/call.h"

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

}  // namespace

Converters product_converters() {
  return {
      {"addbmm", add_summed_products},
      {"addmm", add_product("mat1", "mat2")},
      {"addmv", add_product("mat", "vec")},
      {"baddbmm", add_product("batch1", "batch2")},
      {"bmm", product_with("mat2")},
      {"dot", product_with("tensor")},
      {"linear", linear},
      {"matmul", product_with("other")},
      {"mm", product_with("mat2")},
      {"mv", product_with("vec")},
      {"outer", [](AtenCall& c) { return unsqueeze(c.input(), 1) * c.value("vec2"); }},
      {"vdot", product_with("other")},
  };
}

}  // namespace supple::aten
