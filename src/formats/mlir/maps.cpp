// The ops that read one element of each operand for each element of the result.
#include "formats/mlir/nodes.h"
#include "formats/mlir/scalars.h"
#include "ir/constant.h"
#include "ir/promotion.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::mlir {
namespace {

Name as_i64(Writer& out, Expr size) {
  return out.op("arith.index_cast {} : index to i64", out.size(size));
}

bool counts_up_to(Value indices, Expr size) {
  const Value source = indices.op() == Op::reshape ? indices.operand(0) : indices;
  return source.op() == Op::iota && sym::provably_at_most(source.shape()[0], size);
}

}  // namespace

Index MlirCall::index() const {
  Index variables;
  for (const Expr size : type().shape)
    variables.push_back(node.graph->sizes().index(std::ssize(variables), size));
  return variables;
}

Ssa emit_elementwise(const MlirCall& call) {
  auto& [out, node, x] = call;
  const DType dtype = operand_dtype(node, x.size() - 1);
  if (has_trait(node.op, trait::divides) && !is_float(dtype) &&
      as_real(convert(single_number(node.operands[1]).value_or(0.0), dtype)) == 0) {
    const auto is_not_zero = [&](const Names& y) {
      return converted(out, converted(out, y[0], x[1].type.dtype, dtype), dtype, DType::boolean);
    };
    require_all(out, x[1], is_not_zero, place_of(node) + ": integer division by zero");
  }
  std::vector<std::pair<Ssa, Index>> inputs;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!single_number(node.operands[i]))
      inputs.emplace_back(x[i], operand_index(node, i, call.index()));
  }
  return tabulate(out, call.type(), inputs, [&](const Names& elements) {
    Names given;
    auto next = elements.begin();
    for (size_t i = 0; i < x.size(); ++i) {
      const std::optional<Number> number = single_number(node.operands[i]);
      const DType wanted = operand_dtype(node, i);
      given.push_back(number ? out.number(*number, wanted)
                             : converted(out, *next++, x[i].type.dtype, wanted));
    }
    if (node.op == Op::where)
      return out.op("arith.select {} : {}", join(given), element_type(dtype));
    return has_trait(node.op, trait::converts) ? given[0] : compute(out, node.op, dtype, given);
  });
}

Ssa emit_view(const MlirCall& call) {
  auto& [out, node, x] = call;
  const Attributes& at = node.attributes;
  if (node.op == Op::reshape) return reshape(out, x[0], call.type().shape);
  if (node.op == Op::slice && at.step > 0) {
    // An empty slice may start past the end.
    const Expr start =
        sym::provably_less(0, at.size) ? at.start : sym::min(at.start, x[0].type.shape[at.axis]);
    return slice(out, x[0], at.axis, start, at.size, at.step);
  }
  if (node.op == Op::permute && !at.axes.empty()) {
    return {out.op("linalg.transpose ins({}) outs({}) permutation = [{}]", typed(x[0]),
                   typed(empty(out, call.type())), join(at.axes)),
            call.type()};
  }
  return tabulate(out, call.type(), {{x[0], operand_index(node, 0, call.index())}},
                  [](const Names& elements) { return elements[0]; });
}

Ssa emit_generator(const MlirCall& call) {
  auto& [out, node, x] = call;
  if (node.op == Op::iota)
    return tabulate(out, call.type(), {},
                    [&](const Names&) { return as_i64(out, call.index()[0]); });
  const Shape sizes = node.op == Op::size ? Shape{node.attributes.size} : node.attributes.shape;
  if (sizes.empty()) return empty(out, call.type());
  const std::string elements = join(sizes, ", ", [&](Expr size) { return as_i64(out, size); });
  return {out.op("tensor.from_elements {} : {}", elements, tensor_type(call.type())), call.type()};
}

Ssa emit_join(const MlirCall& call) {
  auto& [out, node, x] = call;
  const Attributes& at = node.attributes;
  if (node.op == Op::pad) {
    const DType dtype = call.type().dtype;
    const std::optional<Number> number = single_number(node.operands[1]);
    const Name fill = number ? out.number(*number, dtype)
                             : converted(out, extract(out, x[1], Index(x[1].type.rank(), 0)),
                                         x[1].type.dtype, dtype);
    return insert(out, x[0], filled(out, call.type(), fill), at.axis, at.start);
  }
  Ssa whole = empty(out, call.type());
  Expr start = 0;
  for (const Ssa& piece : x) {
    whole = insert(out, piece, whole, at.axis, start);
    start = start + piece.type.shape[at.axis];
  }
  return whole;
}

Name place_from(const MlirCall& call, const Name& index, DType dtype, Expr size) {
  Writer& out = call.out;
  Name place =
      out.op("arith.index_cast {} : i64 to index", converted(out, index, dtype, DType::i64));
  if (!call.node.attributes.wrap) return place;
  const Name is_negative = out.op("arith.cmpi slt, {}, {} : index", place, out.size(0));
  const Name wrapped = out.op("arith.addi {}, {} : index", place, out.size(size));
  return out.op("arith.select {}, {}, {} : index", is_negative, wrapped, place);
}

void require_in_range(const MlirCall& call, const Ssa& indices, Expr size) {
  Writer& out = call.out;
  const auto is_inside = [&](const Names& elements) {
    const Name index = converted(out, elements[0], indices.type.dtype, DType::i64);
    const Name lowest = as_i64(out, call.node.attributes.wrap ? -size : 0);
    const Name is_above = compute(out, Op::le, DType::i64, {lowest, index});
    return compute(out, Op::bit_and, DType::boolean,
                   {is_above, compute(out, Op::lt, DType::i64, {index, as_i64(out, size)})});
  };
  require_all(out, indices, is_inside,
              strformat("{}: an index is out of range for size {}", place_of(call.node), size));
}

Ssa emit_gather(const MlirCall& call) {
  auto& [out, node, x] = call;
  const int64_t axis = node.attributes.axis;
  const Shape& sizes = x[0].type.shape;
  const Index index = call.index();
  const int64_t end = axis + call.type().rank() - x[0].type.rank() + std::ssize(x) - 1;
  const Shape picked(call.type().shape.begin() + axis, call.type().shape.begin() + end);
  std::vector<std::pair<Ssa, Index>> inputs;
  for (size_t i = 1; i < x.size(); ++i) {
    if (!counts_up_to(node.operands[i], sizes[axis + i - 1]))
      require_in_range(call, x[i], sizes[axis + i - 1]);
    inputs.emplace_back(x[i], broadcast_index({index.begin() + axis, index.begin() + end}, picked,
                                              x[i].type.shape));
  }
  return tabulate(out, call.type(), inputs, [&](const Names& elements) {
    Names places;
    for (const Expr outer : std::span(index).first(axis)) places.push_back(out.size(outer));
    for (size_t i = 1; i < x.size(); ++i)
      places.push_back(place_from(call, elements[i - 1], x[i].type.dtype, sizes[axis + i - 1]));
    for (const Expr inner : std::span(index).subspan(end)) places.push_back(out.size(inner));
    return out.op("tensor.extract {}[{}] : {}", x[0].name, join(places), tensor_type(x[0].type));
  });
}

}  // namespace supple::mlir
