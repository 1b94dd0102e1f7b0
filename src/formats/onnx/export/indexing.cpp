// Gathers and scatters.
#include <algorithm>

#include "formats/onnx/export/exporter.h"
#include "ir/arithmetic.h"
#include "ops/signs.h"

namespace supple::onnx {
namespace {

/// Whether the index is each element's own position along `axis` of a result of this shape.
bool is_position(Value index, const Shape& shape, int64_t axis) {
  const int64_t own = axis - (std::ssize(shape) - index.rank());
  if (own < 0 || element_count(index.shape()) != shape[axis] || index.shape()[own] != shape[axis])
    return false;
  if (const Tensor* listed = constant_of(index)) {
    return std::ranges::all_of(first_axes(listed->element_count()),
                               [&](int64_t i) { return element_at(*listed, i) == Number(i); });
  }
  return (index.op() == Op::reshape ? index.operand(0) : index).op() == Op::iota;
}

/// An index of the node. ONNX counts a negative one from the end, so where that is an error in the
/// model, it becomes one that is out of any range.
Name index_of(Exporter& out, const Node& node, Value index, DType dtype) {
  Name given = out.as(index, dtype);
  if (node.attributes.wrap || !out.is_strict() || ops::is_never_negative(index)) return given;
  return out.add("Where", {out.add("Less", {given, out.number(int64_t{0}, dtype)}),
                           out.number(identity_of(Op::min, dtype), dtype), given});
}

Name spread_index(Exporter& out, const Node& node, Value index, const Shape& shape) {
  return expanded(out, index_of(out, node, index, DType::i64), DType::i64, index.shape(), shape);
}

std::optional<Name> emit_gather_elements(Exporter& out, const Node& node) {
  const Value x = node.operands[0];
  const Shape& shape = node.types[0].shape;
  if (std::ssize(node.operands) != 1 + x.rank() || std::ssize(shape) != x.rank()) return {};
  Axes picked = first_axes(x.rank());
  std::erase_if(picked,
                [&](int64_t axis) { return is_position(node.operands[1 + axis], shape, axis); });
  if (picked.size() != 1) return std::nullopt;
  return out.add("GatherElements",
                 {out[x], spread_index(out, node, node.operands[1 + picked[0]], shape)},
                 integer("axis", picked[0]));
}

/// Moves `count` axes from `first` on to the front.
Axes to_front(int64_t rank, int64_t first, int64_t count) {
  Axes order = first_axes(rank);
  std::rotate(order.begin(), order.begin() + first, order.begin() + first + count);
  return order;
}

}  // namespace

Name emit_gather(Exporter& out, const Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = node.attributes.axis;
  const auto indices = std::span(node.operands).subspan(1);
  if (indices.size() == 1) {
    return out.add("Gather",
                   {out[x], index_of(out, node, indices[0], carrier_of(indices[0].dtype()))},
                   integer("axis", axis));
  }
  if (std::optional<Name> along = emit_gather_elements(out, node)) return std::move(*along);
  const Shape& shape = node.types[0].shape;
  const int64_t picked = std::ssize(shape) - x.rank() + std::ssize(indices);
  const Shape common(shape.begin() + axis, shape.begin() + axis + picked);
  Names columns;
  for (const Value index : indices) {
    columns.push_back(out.add(
        "Unsqueeze", {spread_index(out, node, index, common), out.sizes().constants({-1})}));
  }
  const Name y =
      out.add("GatherND", {permuted(out, out[x], to_front(x.rank(), axis, std::ssize(indices))),
                           out.add("Concat", columns, integer("axis", -1))});
  return permuted(out, y, to_front(std::ssize(shape), picked, axis));
}

/// It has one vector of indices. `ScatterND` would take more, but runtimes apply its updates in
/// parallel, and lose some where indices repeat.
Name emit_scatter(Exporter& out, const Node& node) {
  const Value x = node.operands[0];
  const Value index = node.operands[2];
  const int64_t axis = node.attributes.axis;
  const Op combiner = combiner_of(node.op);
  const bool compares = combiner == Op::min || combiner == Op::max;
  if (compares) out.need_opset(18, "ScatterElements");
  const DType dtype = x.dtype();
  const DType carrier = is_half(dtype) ? DType::f32 : carrier_of(dtype);
  Shape shape = x.shape();
  shape[axis] = index.shape()[0];
  Shape column(x.rank() - axis, 1);
  column[0] = shape[axis];
  const Name places = reshaped(out, index_of(out, node, index, DType::i64), index.shape(), column);
  const Value updates = node.operands[1];
  const Name positions = expanded(out, places, DType::i64, column, shape);
  const Name base = out.as(x, dtype, carrier);
  const Name given =
      expanded(out, out.as(updates, dtype, carrier), carrier, updates.shape(), shape);
  const auto scatter = [&](Op op, const Name& into, const Name& values) {
    return out.add(
        "ScatterElements", {into, positions, values},
        integer("axis", axis) + (op == Op::copy ? "" : text("reduction", to_string(op))));
  };
  Name y = scatter(combiner, base, given);
  if (compares && is_float(dtype) && out.is_strict()) {
    y = out.add("Sub", {y, scatter(Op::add, only_nans(out, base, carrier),
                                   only_nans(out, given, carrier))});
  }
  return out.cast(y, carrier, dtype);
}

}  // namespace supple::onnx
