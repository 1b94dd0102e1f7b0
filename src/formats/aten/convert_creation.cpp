// ATen's ops that make tensors, copy them, read them as numbers, or only assert something.
#include "formats/aten/call.h"

namespace supple::aten {
namespace {

using namespace ops;

/// The shape comes from `size`, or else from the first argument.
Value filled(AtenCall& call, Value number) {
  call.ignore({"dtype", "stride", "physical_layout", "self"});
  const Shape shape = call.has("size") ? call.sizes("size") : call.input().shape();
  return broadcast(cast(number, call.recorded_dtype()), shape);
}

/// `empty` gives zeros too.
Converter filled_with(int64_t number) {
  return [number](AtenCall& call) { return filled(call, literal(call.graph(), number)); };
}

Value full_of(AtenCall& call) { return filled(call, call.value("fill_value")); }

Value arange(AtenCall& call) {
  call.ignore({"dtype", "end"});
  const DType dtype = call.recorded_dtype();
  const DType wide = is_float(dtype) ? DType::f64 : DType::i64;
  Value numbers = cast(iota(call.graph(), call.recorded_shape().at(0)), wide);
  if (call.has("step")) numbers = numbers * cast(call.value("step"), wide);
  if (call.has("start")) numbers = numbers + cast(call.value("start"), wide);
  return cast(numbers, dtype);
}

Value linspace(AtenCall& call) {
  call.ignore({"dtype"});
  const DType dtype = call.recorded_dtype();
  if (!is_float(dtype)) throw Unsupported{"it makes integers"};
  const Expr steps = call.size("steps");
  const Value start = widen(cast(call.value("start"), dtype));
  const Value end = widen(cast(call.value("end"), dtype));
  const Value step = (end - start) / size(call.graph(), sym::max(steps - 1, 1));
  const Value i = iota(call.graph(), steps);
  // Each half counts from its own end, so that both ends are exact.
  const Value is_early = lt(i, size(call.graph(), sym::max(sym::floor_div(steps, 2), 1)));
  return cast(where(is_early, start + step * i, end - step * (size(call.graph(), steps - 1) - i)),
              dtype);
}

Value eye(AtenCall& call) {
  call.ignore({"dtype"});
  const Expr rows = call.size("n");
  const Value same =
      eq(unsqueeze(iota(call.graph(), rows), 1), iota(call.graph(), call.size("m", rows)));
  return cast(same, call.recorded_dtype());
}

Value clone(AtenCall& call) { return copy(call.input()); }

Value converted(AtenCall& call) {
  return copy(cast(call.input(), call.dtype().value_or(call.input().dtype())));
}

Value assign(Value target, Value source) {
  // Leading axes of size 1 may be dropped.
  while (source.rank() > target.rank()) source = select(source, 0, 0);
  return broadcast(cast(source, target.dtype()), target.shape());
}

/// Elements beyond the old ones are not defined, and are zeros here.
Value resize(AtenCall& call) {
  const auto [storage, offset] = call.storage();
  const Shape shape = call.sizes("size");
  const Expr room = offset + element_count(shape) - storage.shape()[0];
  return reshape(pad(storage, 0, -offset, room, literal(call.graph(), int64_t{0})), shape);
}

Value item(AtenCall& call) { return apply(Op::scalar, {reshape(call.input(), {})}); }

Values assert_scalar(AtenCall& call) {
  call.ignore({"self"});
  const Formula& condition = call.node().arguments.at(0).value.number;
  const std::string reason = call.text("assert_msg");
  // PyTorch also asserts things of offsets in memory, which nothing here has a value for.
  if (call.symbols().knows(condition)) call.symbols().require(condition, reason);
  return {};
}

Values assert_tensor(AtenCall& call) {
  const Value x = call.input();
  require(x, 1, sym::Relation::at_most, read_size(truth(x)),
          call.text("assert_msg", "an assertion failed"));
  return {};
}

Values nothing(AtenCall& call) {
  for (const NamedArgument& argument : call.node().arguments) call.ignore({argument.name});
  return {};
}

}  // namespace

Converters creation_converters() {
  return {
      {"_assert_async", assert_tensor},
      {"_assert_scalar", assert_scalar},
      {"_assert_tensor_metadata", nothing},
      {"_local_scalar_dense", item},
      {"_to_copy", converted},
      {"arange", arange},
      {"clone", clone},
      {"copy", [](AtenCall& c) { return assign(c.input(), c.value("src")); }},
      {"empty", filled_with(0)},
      {"empty_like", filled_with(0)},
      {"empty_permuted", filled_with(0)},
      {"empty_strided", filled_with(0)},
      {"eye", eye},
      {"fill", [](AtenCall& c) { return assign(c.input(), c.value("value")); }},
      {"full", full_of},
      {"full_like", full_of},
      {"item", item},
      {"lift_fresh", clone},
      {"lift_fresh_copy", clone},
      {"linspace", linspace},
      {"new_empty", filled_with(0)},
      {"new_empty_strided", filled_with(0)},
      {"new_full", full_of},
      {"new_ones", filled_with(1)},
      {"new_zeros", filled_with(0)},
      {"ones", filled_with(1)},
      {"ones_like", filled_with(1)},
      {"resize", resize},
      {"scalar_tensor",
       [](AtenCall& c) {
         c.ignore({"dtype"});
         return cast(c.input(), c.recorded_dtype());
       }},
      {"zero", [](AtenCall& c) { return full(c.input(), c.input().shape(), 0); }},
      {"zeros", filled_with(0)},
      {"zeros_like", filled_with(0)},
  };
}

}  // namespace supple::aten
