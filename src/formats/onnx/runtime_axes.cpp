#include "formats/onnx/runtime_axes.h"

#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value sizes_of(Value x) { return x.graph().add(Op::sizes, {}, {.shape = x.shape()}); }

Value is_listed(int64_t rank, Value axes) {
  return truth(
      per_axis(rank, axes, literal(axes.graph(), int64_t{1}), literal(axes.graph(), int64_t{0})));
}

int64_t count_of(Value axes) { return fixed(element_count(axes.shape()), "the number of axes"); }

Value reshaped(OnnxCall& call, Value x, Value sizes) {
  return reshape(x, call.scope().sizes_in(sizes, Sign::nonnegative));
}

}  // namespace

Value per_axis(int64_t rank, Value axes, Value values, Value others) {
  return apply(
      Op::scatter,
      {broadcast(cast(others, DType::i64), {rank}), cast(values, DType::i64), flatten(axes)},
      {.wrap = true});
}

Value squeeze_axes(OnnxCall& call, Value x, Value axes) {
  const Value kept = apply(Op::argsort, {cast(is_listed(x.rank(), axes), DType::i64)},
                           {.size = x.rank() - count_of(axes)});
  return reshaped(call, x, take(sizes_of(x), 0, kept));
}

Value unsqueeze_axes(OnnxCall& call, Value x, Value axes) {
  const Value is_new = is_listed(x.rank() + count_of(axes), axes);
  const Value sizes = x.graph().add(Op::sizes, {}, {.shape = joined({Shape{1}, x.shape()})});
  return reshaped(call, x,
                  take(sizes, 0, where(is_new, 0, apply(Op::cumsum, {logical_not(is_new)}))));
}

Value paired_axes(OnnxCall& call, Value x, Value axes, bool empty_means_all) {
  Value is_second = is_listed(x.rank(), axes);
  if (empty_means_all) is_second = is_second | eq(size(x.graph(), element_count(axes.shape())), 0);
  const Value sizes = sizes_of(x);
  return reshaped(call, x, stack({where(is_second, 1, sizes), where(is_second, sizes, 1)}, 1));
}

Value around_axis(OnnxCall& call, Value x, Value axis) {
  const Value all = iota(x.graph(), x.rank());
  const Value place = apply(Op::gather, {all, reshape(axis, {})}, {.wrap = true});
  Values sizes;
  for (const Value is_part : {lt(all, place), eq(all, place), gt(all, place)})
    sizes.push_back(reduce(Op::reduce_prod, where(is_part, sizes_of(x), 1), {0}));
  return reshaped(call, x, cat(sizes, 0));
}

Value slice_axes(OnnxCall& call, Value x, Value starts, Value ends, Value axes, Value steps) {
  Graph& graph = x.graph();
  const Value sizes = sizes_of(x);
  const Value one = literal(graph, int64_t{1});
  constexpr int64_t far = int64_t{1} << 48;
  const Value step = clamp(per_axis(x.rank(), axes, steps ? steps : one, one), -far, far);
  const Value backwards = cast(lt(step, 0), DType::i64);
  const auto bound = [&](Value given, Value others, Value low) {
    const Value place = per_axis(x.rank(), axes, given, others);
    return clamp(where(lt(place, 0), place + sizes, place), low, sizes - backwards);
  };
  const Value start = bound(starts, one - 1, one - 1);
  const Value end = bound(ends, sizes, -backwards);
  const Value counts = max(div_trunc(end - start + step - sign(step), step), 0);
  const Shape shape = call.scope().sizes_in(counts, Sign::nonnegative);
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    x = take(x, axis, iota(graph, shape[axis]) * select(step, 0, axis) + select(start, 0, axis));
  return x;
}

}  // namespace supple::onnx
