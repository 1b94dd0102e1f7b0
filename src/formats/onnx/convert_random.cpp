// ONNX's ops that draw random numbers.
#include <bit>

#include "formats/onnx/call.h"
#include "ops/random.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The node's key for this call. A `seed` decides the keys of all the calls since the load.
Value draw_key(OnnxCall& call) {
  const std::optional<double> seed = call.real("seed");
  if (!seed) return call.graph().add(Op::seed, {});
  return apply(Op::next_seed, {literal(call.graph(), std::bit_cast<int64_t>(*seed))});
}

Value draw_bits(OnnxCall& call, const Shape& shape) {
  return random_bits(draw_key(call), 0, shape);
}

/// The type that the attributes give, or else the input's.
Type drawn_type(OnnxCall& call) {
  const Value like = call.optional_input(0);
  Type type = like ? like.type() : Type();
  if (!like) {
    const std::optional<Axes> shape = call.integers("shape");
    if (!shape) fail("the attribute \"shape\" is missing");
    type.shape.assign(shape->begin(), shape->end());
  }
  if (call.attribute("dtype") != nullptr) type.dtype = dtype_from_onnx(call.integer("dtype"));
  return type;
}

Value uniform(OnnxCall& call) {
  const Type type = drawn_type(call);
  const double low = call.real("low", 0);
  const Value unit = unit_interval(draw_bits(call, type.shape), type.dtype);
  return cast(unit * (call.real("high", 1) - low) + low, type.dtype);
}

Value normal(OnnxCall& call) {
  const Type type = drawn_type(call);
  const Value key = draw_key(call);
  const Value bits = random_bits(key, 0, type.shape);
  const Value unit = standard_normal(bits, random_bits(key, 1, type.shape), type.dtype);
  return cast(unit * call.real("scale", 1) + call.real("mean", 0), type.dtype);
}

Value bernoulli(OnnxCall& call) {
  const Type type = drawn_type(call);
  const Value chance = widen(call.input(0));
  return cast(lt(unit_interval(draw_bits(call, type.shape), chance.dtype()), chance), type.dtype);
}

/// The class whose log-probability is highest once Gumbel noise is added.
Value multinomial(OnnxCall& call) {
  const Value scores = unsqueeze(widen(call.input(0, 2)), 1);
  const Shape shape = {scores.shape()[0], call.count("sample_size", 1), scores.shape()[2]};
  const Value noise = -log(-log(unit_interval(draw_bits(call, shape), scores.dtype())));
  return cast(apply(Op::argmax, {scores + noise}, {.axis = 2}),
              dtype_from_onnx(call.integer("dtype", 6)));
}

Values dropout(OnnxCall& call) {
  call.attribute("ratio");
  const Value x = call.input(0);
  const Value training = call.optional_input(2);
  const DType flags = call.opset() < 10 ? x.dtype() : DType::boolean;
  if (!training || single_number(training) == Number(int64_t{0})) {
    call.attribute("seed");
    call.ignore_input(1);
    return {x, cast(full(x, x.shape(), 1), flags)};
  }
  const Value given = call.optional_input(1) ? call.input(1) : full(x, {}, 0.5);
  const Value ratio = where(reshape(training, {}), cast(reshape(given, {}), DType::f32), 0);
  const Value kept = ge(unit_interval(draw_bits(call, x.shape()), DType::f32), ratio);
  return {cast(widen(x) * kept * (1 / (1 - ratio)), x.dtype()), kept};
}

}  // namespace

Converters random_converters() {
  return {
      {"Bernoulli", bernoulli},       {"Dropout", dropout},         {"Multinomial", multinomial},
      {"RandomNormal", normal},       {"RandomNormalLike", normal}, {"RandomUniform", uniform},
      {"RandomUniformLike", uniform},
  };
}

}  // namespace supple::onnx
