// ATen's random ops. The numbers follow PyTorch's distributions, and are not its own numbers.
#include "formats/aten/call.h"
#include "ops/random.h"

namespace supple::aten {
namespace {

using namespace ops;

Shape shape_of_result(AtenCall& call) {
  call.ignore({"dtype", "self", "size"});
  return call.recorded_shape();
}

Value uniform(AtenCall& call) {
  const DType dtype = call.recorded_dtype();
  const Value unit = unit_interval(call.random_bits(shape_of_result(call)), dtype);
  const Value low = call.value("from", 0);
  return cast(unit * (call.value("to", 1) - low) + low, dtype);
}

Value normal(AtenCall& call) {
  const DType dtype = call.recorded_dtype();
  const Shape shape = shape_of_result(call);
  const Value first = call.random_bits(shape);
  const Value unit = standard_normal(first, call.random_bits(shape), dtype);
  return cast(unit * call.value("std", 1) + call.value("mean", 0), dtype);
}

Value integers(AtenCall& call) {
  const Value bits = bit_and(call.random_bits(shape_of_result(call)), sym::Range::highest);
  const Value low = call.value("low", 0);
  return cast(fmod(bits, cast(call.value("high"), DType::i64) - low) + low, call.recorded_dtype());
}

Value bernoulli(AtenCall& call) {
  const Value x = call.input();
  const bool is_in_place = call.node().target.starts_with("aten.bernoulli_.");
  const Value chance = call.has("p") || is_in_place ? call.value("p", 0.5) : x;
  return cast(random_mask(call, x.shape(), chance), x.dtype());
}

Value permutation(AtenCall& call) {
  call.ignore({"dtype"});
  const Expr count = call.size("n");
  return cast(apply(Op::argsort, {call.random_bits({count})}, {.size = count}),
              call.recorded_dtype());
}

Value scaled_where(Value mask, Value x, Value scale) {
  const Value wide = widen(x);
  return cast(wide * cast(mask, wide.dtype()) * scale, x.dtype());
}

Values dropout(AtenCall& call) {
  const Value x = call.input();
  const Value chance = 1 - call.value("p");
  if (!call.flag("train", true)) return {copy(x), truth(full(x, x.shape(), 1))};
  const Value mask = random_mask(call, x.shape(), chance);
  return {scaled_where(mask, x, where(eq(chance, 0), 0.0, 1 / chance)), mask};
}

}  // namespace

Value random_mask(AtenCall& call, const Shape& shape, Value chance) {
  return lt(unit_interval(call.random_bits(shape), DType::f32), widen(chance));
}

Converters random_converters() {
  return {
      {"bernoulli", bernoulli},
      {"native_dropout", dropout},
      {"native_dropout_backward",
       [](AtenCall& c) { return scaled_where(c.value("mask"), c.input(), c.value("scale")); }},
      {"normal", normal},
      {"normal_functional", normal},
      {"rand", uniform},
      {"rand_like", uniform},
      {"randint", integers},
      {"randint_like", integers},
      {"randn", normal},
      {"randn_like", normal},
      {"randperm", permutation},
      {"uniform", uniform},
  };
}

}  // namespace supple::aten
