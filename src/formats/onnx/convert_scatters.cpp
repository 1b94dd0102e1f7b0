// ONNX's ops that place elements at positions given by data.
#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value scatter(OnnxCall& call, Values indices) {
  const std::map<std::string_view, Op> by_reduction = {{"none", Op::scatter},
                                                       {"add", Op::scatter_add},
                                                       {"mul", Op::scatter_mul},
                                                       {"min", Op::scatter_min},
                                                       {"max", Op::scatter_max}};
  const auto place = [&](Op op, Value x, Value updates) {
    Values operands = {x, updates};
    operands.insert(operands.end(), indices.begin(), indices.end());
    return apply(op, std::move(operands), {.wrap = true});
  };
  const Value x = call.input(0);
  const std::string_view reduction =
      call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction != "mean") return place(by_reduction.at(reduction), x, call.input(2));
  const Value wide = cast(x, is_float(x.dtype()) ? DType::f64 : DType::i64);
  const Value sums = place(Op::scatter_add, wide, cast(call.input(2), wide.dtype()));
  const Value counts = place(Op::scatter_add, full(wide, x.shape(), 1), full(wide, {}, 1));
  return cast(is_float(x.dtype()) ? sums / counts : floor_divide(sums, counts), x.dtype());
}

Value scatter_elements(OnnxCall& call) {
  const int64_t rank = call.input(0).rank();
  const int64_t axis = call.axis(rank, 0);
  Value index = call.input(1, rank);
  // Exporters spell `x[rows] = y` with an index that is expanded over the other axes. Whole rows
  // are far quicker to place than their elements.
  const auto repeats_over_rows = [&](int64_t last) {
    return index.op() == Op::broadcast && index.operand(0).rank() == index.rank() &&
           index.operand(0).shape()[last] == 1 &&
           index.shape()[last] == call.input(0).shape()[last];
  };
  int64_t kept = rank;
  while (kept > axis + 1 && repeats_over_rows(kept - 1)) --kept;
  if (kept < rank) {
    const auto leading = [&](Value x) {
      return Shape(x.shape().begin(), x.shape().begin() + kept);
    };
    index = broadcast(reshape(index.operand(0), leading(index.operand(0))), leading(index));
  }
  return scatter(call, indices_along(index, axis));
}

Value scatter_nd(OnnxCall& call) {
  const Value tuples = call.input(1);
  const int64_t width = fixed(size_along(tuples, -1), "the length of an index");
  if (width < 1 || width > call.input(0).rank())
    fail("cannot index {} with {}", call.input(0).type(), tuples.type());
  Values indices;
  for (int64_t part = 0; part < width; ++part) indices.push_back(select(tuples, -1, part));
  return scatter(call, std::move(indices));
}

Value tensor_scatter(OnnxCall& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1, cache.rank());
  const int64_t axis = call.axis(cache.rank(), -2);
  Values operands = {cache, update};
  const Shape leading(update.shape().begin(), update.shape().begin() + axis + 1);
  for (int64_t i = 0; i <= axis; ++i) operands.push_back(positions(full(update, leading, 0), i));
  Value& place = operands.back();
  if (call.optional_input(2))
    place = place + reshape(call.input(2, 1), joined({Shape{leading[0]}, Shape(axis, 1)}));
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    place = remainder(place, cast(size(call.graph(), cache.shape()[axis]), DType::i64));
  return apply(Op::scatter, std::move(operands));
}

Value one_hot(OnnxCall& call) {
  const Value indices = cast(call.input(0), DType::i64);
  const int64_t axis = call.axis(indices.rank() + 1, -1);
  const Value depth = cast(reshape(call.input(1), {}), DType::i64);
  const Expr count = call.scope().sizes_in(depth, Sign::nonnegative)[0];
  const Value classes =
      reshape(iota(call.graph(), count), joined({Shape{count}, Shape(indices.rank() - axis, 1)}));
  const Value is_hot =
      eq(unsqueeze(where(lt(indices, 0), indices + depth, indices), axis), classes);
  return where(is_hot, select(call.input(2, 1), 0, 1), select(call.input(2), 0, 0));
}

/// The order that sorts the rows of a matrix. Sorts are stable, so it takes the last column first.
Value sort_rows(Value rows) {
  const Expr count = rows.shape()[0];
  const Expr width = rows.shape()[1];
  if (width == 1) return apply(Op::argsort, {flatten(rows)}, {.size = count});
  LoopBuilder loop(rows.graph(), {iota(rows.graph(), count)});
  const Value order = loop.carried()[0];
  const Value column = take(loop[rows], 1, size(loop.graph(), width - 1) - loop.iteration());
  const Value refined = apply(Op::argsort, {take(column, 0, order)}, {.size = count});
  return loop.repeat(width, {take(order, 0, refined)})[0];
}

Values unique(OnnxCall& call) {
  const bool has_axis = call.attribute("axis") != nullptr;
  const Value x = has_axis ? call.input(0) : flatten(call.input(0));
  const int64_t axis = call.axis(x.rank(), 0);
  const Value rows = as_matrix(move_axis(x, axis, 0), 1);
  const Value order = sort_rows(rows);
  const Value place = positions(order, 0);
  const Value differs = ne(take(rows, 0, order), take(rows, 0, take(order, 0, max(place - 1, 0))));
  const Value starts = eq(place, 0) | truth(apply(Op::reduce_sum, {differs}, {.axes = {1}}));
  Value firsts = take(order, 0, true_positions(starts));
  Value inverse = apply(Op::scatter, {order, apply(Op::cumsum, {starts}) - 1, order});
  if (!call.flag("sorted", true)) {
    const Value by_appearance = apply(Op::argsort, {firsts}, {.size = firsts.shape()[0]});
    inverse = take(apply(Op::scatter, {firsts, positions(firsts, 0), by_appearance}), 0, inverse);
    firsts = take(firsts, 0, by_appearance);
  }
  return {take(x, axis, firsts), firsts, inverse,
          spread(full(inverse, inverse.shape(), 1), inverse, firsts.shape())};
}

}  // namespace

Converters scatter_converters() {
  return {
      {"OneHot", one_hot},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
      {"Unique", unique},
  };
}

}  // namespace supple::onnx
