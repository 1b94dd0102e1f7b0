// The ops that fold many elements into each of the result's. Operands have the result's dtype.
#include <algorithm>
#include <array>

#include "formats/mlir/nodes.h"
#include "formats/mlir/scalars.h"
#include "ir/arithmetic.h"

namespace supple::mlir {
namespace {

Ssa identities(Writer& out, const Type& type, Op combiner) {
  return filled(out, type, out.number(identity_of(combiner, type.dtype), type.dtype));
}

Ssa sum_products(Writer& out, int64_t count, const std::vector<Mapped>& factors,
                 const Mapped& start) {
  const DType dtype = start.value.type.dtype;
  return generic(out, count, factors, start, [&](const Names& x) {
    return compute(out, Op::add, dtype, {x[2], compute(out, Op::mul, dtype, {x[0], x[1]})});
  });
}

Ssa named_product(const MlirCall& call, std::string_view op, const Ssa& start) {
  const auto& x = call.x;
  return {call.out.op("linalg.{} ins({}, {} : {}, {}) outs({}) -> {}", op, x[0].name, x[1].name,
                      tensor_type(x[0].type), tensor_type(x[1].type), typed(start),
                      tensor_type(start.type)),
          start.type};
}

Ssa combined(Writer& out, Op combiner, const Ssa& total, const Ssa& next) {
  if (combiner == Op::copy) return next;
  const Names map = loops(total.type.rank());
  return generic(out, total.type.rank(), {{next, map}}, {total, map}, [&](const Names& x) {
    return compute(out, combiner, total.type.dtype, {x[1], x[0]});
  });
}

/// An `scf.for` from `first` to `end` that updates one tensor.
Ssa repeat(const MlirCall& call, Expr first, Expr end, const Ssa& start,
           FunctionRef<Ssa(Expr, const Ssa&)> step) {
  Writer& out = call.out;
  const Expr turn = call.node.graph->new_symbol();
  const Names bounds = {out.size(first), out.size(end), out.size(1)};
  const Name counter = out.new_name();
  const Ssa carried{out.new_name(), start.type};
  Ssa result{out.new_name(), start.type};
  out.line("{} = scf.for {} = {} to {} step {} iter_args({} = {}) -> ({}) {{", result.name, counter,
           bounds[0], bounds[1], bounds[2], carried.name, start.name, tensor_type(start.type));
  out.nested([&] {
    out.bind(turn, counter);
    out.line("scf.yield {}", typed(step(turn, carried)));
  });
  out.line("}}");
  return result;
}

Ssa grouped_conv(const MlirCall& call, const Ssa& start) {
  Writer& out = call.out;
  const Attributes& at = call.node.attributes;
  const auto in_groups = [&](const Ssa& x, int64_t axis) {
    Shape shape = x.type.shape;
    shape[axis] = sym::floor_div(shape[axis], at.groups);
    shape.insert(shape.begin() + axis, at.groups);
    return reshape(out, x, shape);
  };
  // The loops are over images, groups, filters, outputs, channels and taps.
  const int64_t rank = std::ssize(at.strides);
  const Names d = loops(4 + 2 * rank);
  Names windows = {d[0], d[1], d[3 + rank]};
  Names taps = {d[1], d[2], d[3 + rank]};
  for (int64_t i = 0; i < rank; ++i) {
    taps.push_back(d[4 + rank + i]);
    windows.push_back(
        strformat("{} * {} + {} * {}", d[3 + i], at.strides[i], taps.back(), at.dilations[i]));
  }
  const std::vector<Mapped> factors = {{in_groups(call.x[0], 1), windows},
                                       {in_groups(call.x[1], 0), taps}};
  const Ssa y = sum_products(out, std::ssize(d), factors, {in_groups(start, 1), loops(3 + rank)});
  return reshape(out, y, start.type.shape);
}

}  // namespace

Ssa emit_reduction(const MlirCall& call) {
  auto& [out, node, x] = call;
  const Op combiner = combiner_of(node.op);
  const Names all = loops(x[0].type.rank());
  Names kept;
  Shape shape;
  for (int64_t axis = 0; axis < x[0].type.rank(); ++axis) {
    if (std::ranges::count(node.attributes.axes, axis) > 0) continue;
    kept.push_back(all[axis]);
    shape.push_back(x[0].type.shape[axis]);
  }
  const Ssa y = generic(out, std::ssize(all), {{x[0], all}},
                        {identities(out, call.type().with_shape(shape), combiner), kept},
                        [&](const Names& given) {
                          return compute(out, combiner, call.type().dtype, {given[1], given[0]});
                        });
  return reshape(out, y, call.type().shape);
}

Ssa emit_matmul(const MlirCall& call) {
  auto& [out, node, x] = call;
  const Shape& shape = call.type().shape;
  const int64_t rank = call.type().rank();
  const Ssa zeros = identities(out, call.type(), Op::add);
  if (rank == 2) return named_product(call, "matmul", zeros);
  if (rank == 3 && std::ranges::all_of(x, [&](const Ssa& y) {
        return y.type.rank() == 3 && y.type.shape[0] == shape[0];
      }))
    return named_product(call, "batch_matmul", zeros);
  const Names d = loops(rank + 1);
  const auto mapped = [&](const Ssa& operand, const Name& row, const Name& column) {
    Names map;
    for (int64_t axis = 0; axis + 2 < operand.type.rank(); ++axis)
      map.push_back(operand.type.shape[axis] == 1 ? "0" : d[rank - operand.type.rank() + axis]);
    map.insert(map.end(), {row, column});
    return Mapped{operand, map};
  };
  return sum_products(out, rank + 1,
                      {mapped(x[0], d[rank - 2], d[rank]), mapped(x[1], d[rank], d[rank - 1])},
                      {zeros, loops(rank)});
}

/// It has no padding or bias, and constant steps.
Ssa emit_conv(const MlirCall& call) {
  constexpr std::array names = {"conv_1d_ncw_fcw", "conv_2d_nchw_fchw", "conv_3d_ncdhw_fcdhw"};
  const Attributes& at = call.node.attributes;
  const size_t rank = at.strides.size();
  const Ssa zeros = identities(call.out, call.type(), Op::add);
  if (at.groups > 1 || rank > names.size()) return grouped_conv(call, zeros);
  return named_product(call,
                       strformat("{0} {{dilations = dense<[{1}]> : tensor<{3}xi64>, strides = "
                                 "dense<[{2}]> : tensor<{3}xi64>}}",
                                 names.at(rank - 1), join(at.dilations), join(at.strides), rank),
                       zeros);
}

/// These dialects have no sort, so it counts the elements that precede each.
Ssa emit_argsort(const MlirCall& call) {
  auto& [out, node, x] = call;
  const Attributes& at = node.attributes;
  const DType dtype = x[0].type.dtype;
  const int64_t rank = x[0].type.rank();
  const Names own = loops(rank);
  Names other = own;
  other[at.axis] = loops(rank + 1).back();
  const auto position = [&](int64_t loop) {
    return out.op("arith.index_cast {} : index to i64", out.op("linalg.index {} : index", loop));
  };
  const auto flags = [&](Op op, const Name& a, const Name& b) {
    return compute(out, op, DType::boolean, {a, b});
  };
  const auto precedes = [&](Name a, Name b) {
    if (at.descending) std::swap(a, b);
    const Name is_nan = compute(out, Op::is_nan, dtype, {a});
    const Name is_number_before_nan = flags(Op::lt, is_nan, compute(out, Op::is_nan, dtype, {b}));
    return flags(Op::bit_or, is_number_before_nan, compute(out, Op::lt, dtype, {a, b}));
  };
  const Ssa zeros = identities(out, {DType::i64, x[0].type.shape}, Op::add);
  const Ssa ranks =
      generic(out, rank + 1, {{x[0], own}, {x[0], other}}, {zeros, own}, [&](const Names& y) {
        const Name is_earlier =
            compute(out, Op::lt, DType::i64, {position(rank), position(at.axis)});
        const Name wins_tie = flags(Op::lt, precedes(y[0], y[1]), is_earlier);
        const Name goes_first = flags(Op::bit_or, wins_tie, precedes(y[1], y[0]));
        return compute(out, Op::add, DType::i64,
                       {y[2], converted(out, goes_first, DType::boolean, DType::i64)});
      });
  return generic(out, rank + 1, {{ranks, other}}, {identities(out, call.type(), Op::add), own},
                 [&](const Names& y) {
                   const Name is_here = compute(out, Op::eq, DType::i64, {y[0], position(at.axis)});
                   const Name found = out.op("arith.select {}, {}, {} : i64", is_here,
                                             position(rank), out.number(int64_t{0}, DType::i64));
                   return compute(out, Op::add, DType::i64, {y[1], found});
                 });
}

Ssa emit_scan(const MlirCall& call) {
  auto& [out, node, x] = call;
  const int64_t axis = node.attributes.axis;
  return repeat(call, 1, call.type().shape[axis], x[0], [&](Expr turn, const Ssa& whole) {
    const Ssa before = slice(out, whole, axis, turn - 1, 1);
    const Ssa total = combined(out, combiner_of(node.op), slice(out, whole, axis, turn, 1), before);
    return insert(out, total, whole, axis, turn);
  });
}

/// It has one vector of indices, and updates that need no broadcasting.
Ssa emit_scatter(const MlirCall& call) {
  auto& [out, node, x] = call;
  const int64_t axis = node.attributes.axis;
  const Expr length = call.type().shape[axis];
  require_in_range(call, x[2], length);
  return repeat(call, 0, x[2].type.shape[0], x[0], [&](Expr turn, const Ssa& whole) {
    const Expr place = node.graph->new_symbol();
    out.bind(place, place_from(call, extract(out, x[2], {turn}), x[2].type.dtype, length));
    const Ssa update = slice(out, x[1], axis, turn, 1);
    return insert(out,
                  combined(out, combiner_of(node.op), slice(out, whole, axis, place, 1), update),
                  whole, axis, place);
  });
}

}  // namespace supple::mlir
