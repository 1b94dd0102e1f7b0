// ONNX's reductions and running sums.
#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ir/promotion.h"

namespace supple::onnx {
namespace {

using ops::apply;
using ops::cast;

/// Takes the operand, widened if it is a 16-bit float, and the attributes of a reduction over it.
using Reduce = std::function<Value(Value, const Attributes&)>;

Converter reduction(Reduce reduce) {
  return [reduce = std::move(reduce)](Call& call) {
    const Value x = call.input(0);
    Attributes at{
        .axes = sorted_axes(call.attribute_or_input("axes", 1).value_or(Axes()), x.rank()),
        .keep_dims = call.flag("keepdims", true)};
    if (!call.flag("noop_with_empty_axes") && at.axes.empty()) at.axes = first_axes(x.rank());
    return Values{cast(reduce(cast(x, computed_in(x.dtype())), at), x.dtype())};
  };
}

Converter primitive(Op op) {
  return reduction([op](Value x, const Attributes& at) { return apply(op, {x}, at); });
}

Value sum(Value x, const Attributes& at) { return apply(Op::reduce_sum, {x}, at); }

Value mean(Value x, const Attributes& at) {
  if (is_float(x.dtype())) return apply(Op::mean, {x}, at);
  Expr count = 1;
  for (const int64_t axis : at.axes) count = count * x.shape()[axis];
  return ops::binary(Op::div_trunc, sum(x, at), ops::size(x.graph(), count));
}

Converter arg_reduction(Op op) {
  return [op](Call& call) {
    const Value x = call.input(0);
    const Attributes at{.axis = normalize_axis(call.integer("axis", 0), x.rank()),
                        .keep_dims = call.flag("keepdims", true)};
    if (!call.flag("select_last_index")) return Values{apply(op, {x}, at)};
    return Values{ops::size(x.graph(), x.shape()[at.axis] - 1) -
                  apply(op, {ops::flip(x, at.axis)}, at)};
  };
}

Values cumsum(Call& call) {
  Value x = call.input(0);
  if (!call.size(1).is_constant()) fail("the axis must be constant, not {}", call.size(1));
  const int64_t axis = normalize_axis(call.size(1).constant(), x.rank());
  const Expr length = x.shape()[axis];
  const bool backwards = call.flag("reverse");
  if (backwards) x = ops::flip(x, axis);
  if (call.flag("exclusive")) {
    const Value zero = ops::literal(x.graph(), int64_t{0});
    x = ops::slice(apply(Op::pad, {x, zero}, {.axis = axis, .start = 1, .size = length + 1}), axis,
                   0, length);
  }
  const Value sums = cast(apply(Op::cumsum, {x}, {.axis = axis}), x.dtype());
  return {backwards ? ops::flip(sums, axis) : sums};
}

}  // namespace

Converters reduction_converters() {
  using At = const Attributes&;
  return {
      {"ArgMax", arg_reduction(Op::argmax)},
      {"ArgMin", arg_reduction(Op::argmin)},
      {"CumSum", cumsum},
      {"ReduceL1", reduction([](Value x, At at) { return sum(apply(Op::abs, {x}), at); })},
      {"ReduceL2", reduction([](Value x, At at) { return apply(Op::sqrt, {sum(x * x, at)}); })},
      {"ReduceMax", primitive(Op::reduce_max)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", primitive(Op::reduce_min)},
      {"ReduceProd", primitive(Op::reduce_prod)},
      {"ReduceSum", primitive(Op::reduce_sum)},
      {"ReduceSumSquare", reduction([](Value x, At at) { return sum(x * x, at); })},
  };
}

}  // namespace supple::onnx
