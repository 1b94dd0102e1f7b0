// ONNX's reductions and running sums.
#include <cmath>
#include <numbers>

#include "formats/onnx/call.h"
#include "formats/onnx/runtime_axes.h"
#include "ir/infer.h"
#include "ir/promotion.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using ops::apply;
using ops::cast;

/// Takes the operand, widened if it is a 16-bit float, and the attributes of a reduction over it.
using Reduce = std::function<Value(Value, const Attributes&)>;

Value reduce_given_axes(OnnxCall& call, const Reduce& reduce) {
  const Value x = call.input(0);
  const bool empty_means_all = !call.flag("noop_with_empty_axes");
  Attributes at;
  for (int64_t axis = 0; axis < x.rank(); ++axis) at.axes.push_back(2 * axis + 1);
  const Value y =
      cast(reduce(paired_axes(call, ops::widen(x), call.input(1), empty_means_all), at), x.dtype());
  return call.flag("keepdims", true) ? y : squeeze_axes(call, y, call.input(1));
}

Converter reduction(Reduce reduce) {
  return [reduce = std::move(reduce)](OnnxCall& call) {
    if (!call.is_fixed(1)) return Values{reduce_given_axes(call, reduce)};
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

Value sum_with(Value x, const Attributes& at) { return apply(Op::reduce_sum, {x}, at); }

Value euclidean_norm(Value x, const Attributes& at) {
  if (!is_float(x.dtype())) x = cast(x, DType::f64);
  return ops::sqrt(sum_with(x * x, at));
}

Value mean_with(Value x, const Attributes& at) {
  if (is_float(x.dtype())) return apply(Op::mean, {x}, at);
  Expr count = 1;
  for (const int64_t axis : at.axes) count = count * x.shape()[axis];
  return ops::binary(Op::div_trunc, sum_with(x, at), ops::size(x.graph(), count));
}

Converter arg_reduction(Op op) {
  return [op](OnnxCall& call) {
    const Value x = call.input(0);
    const Attributes at{.axis = normalize_axis(call.integer("axis", 0), x.rank()),
                        .keep_dims = call.flag("keepdims", true)};
    if (!call.flag("select_last_index")) return Values{apply(op, {x}, at)};
    return Values{ops::size(x.graph(), x.shape()[at.axis] - 1) -
                  apply(op, {ops::flip(x, at.axis)}, at)};
  };
}

Value log_sum_exp(Value x, const Attributes& at) {
  if (!is_float(x.dtype())) x = cast(x, DType::f64);
  const Value highest = ops::reduce(Op::reduce_max, x, at.axes);
  const Value shift = ops::where(ops::lt(ops::abs(highest), HUGE_VAL), highest, 0);
  const Value total = sum_with(ops::exp(x - shift), at);
  return ops::log(total) + ops::reshape(shift, total.shape());
}

Converter running(Op op) {
  return [op](OnnxCall& call) {
    const bool is_fixed = call.is_fixed(1);
    Value x = is_fixed ? call.input(0) : around_axis(call, call.input(0), call.input(1));
    const int64_t axis = is_fixed ? normalize_axis(call.size(1).constant(), x.rank()) : 1;
    const bool backwards = call.flag("reverse");
    if (backwards) x = ops::flip(x, axis);
    if (call.flag("exclusive"))
      x = ops::pad(x, axis, 1, -1, ops::literal(x.graph(), int64_t{op == Op::cumprod ? 1 : 0}));
    const Value y = cast(apply(op, {x}, {.axis = axis}), x.dtype());
    return ops::reshape(backwards ? ops::flip(y, axis) : y, call.input(0).shape());
  };
}

/// Each turn doubles the run of elements that each result covers.
Value running_log_sum_exp(OnnxCall& call) {
  using namespace ops;
  const Value x = widen(call.input(0));
  const int64_t axis = call.axis(x.rank(), 0);
  LoopBuilder loop(call.graph(), {x});
  const Value now = loop.carried()[0];
  const Value reach = shl(1, loop.iteration());
  const Value earlier = take(now, axis, max(iota(loop.graph(), x.shape()[axis]) - reach, 0));
  const Value sum = max(now, earlier) +
                    where(eq(now, earlier), std::numbers::ln2, log1p(exp(-abs(now - earlier))));
  const Value next = where(ge(positions(now, axis), reach), sum, now);
  const Value goes_on = lt(reach * 2, size(loop.graph(), x.shape()[axis]));
  return cast(loop.repeat_while(size(call.graph(), 62), goes_on, {next}, {})[0],
              call.input(0).dtype());
}

}  // namespace

Converters reduction_converters() {
  using At = const Attributes&;
  return {
      {"ArgMax", arg_reduction(Op::argmax)},
      {"ArgMin", arg_reduction(Op::argmin)},
      {"CumProd", running(Op::cumprod)},
      {"CumSum", running(Op::cumsum)},
      {"LogCumSumExp", running_log_sum_exp},
      {"ReduceL1", reduction([](Value x, At at) { return sum_with(apply(Op::abs, {x}), at); })},
      {"ReduceL2", reduction(euclidean_norm)},
      {"ReduceLogSum", reduction([](Value x, At at) { return ops::log(sum_with(x, at)); })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", primitive(Op::reduce_max)},
      {"ReduceMean", reduction(mean_with)},
      {"ReduceMin", primitive(Op::reduce_min)},
      {"ReduceProd", primitive(Op::reduce_prod)},
      {"ReduceSum", primitive(Op::reduce_sum)},
      {"ReduceSumSquare", reduction([](Value x, At at) { return sum_with(x * x, at); })},
  };
}

}  // namespace supple::onnx
