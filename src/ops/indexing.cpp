#include "ops/indexing.h"

#include <algorithm>

#include "ir/infer.h"
#include "ops/math.h"

namespace supple::ops {
namespace {

Value write_slice(Value base, const Attributes& at, Value values) {
  const Expr end = at.start + at.size;
  const Expr length = base.shape()[at.axis];
  // An empty slice may start past the end.
  const Value before = slice(base, at.axis, 0, sym::min(at.start, length));
  const Value after = slice(base, at.axis, end, sym::max(length - end, 0));
  return reshape(cat({before, values, after}, at.axis), base.shape());
}

}  // namespace

Value take(Value x, int64_t axis, Value index) {
  return apply(Op::gather, {x, index}, {.axis = axis});
}

Values indices_along(Value index, int64_t axis) {
  Values indices;
  for (int64_t other = 0; other < index.rank(); ++other)
    indices.push_back(other == axis ? index : positions(index, other));
  return indices;
}

Value take_along(Value x, int64_t axis, Value index) {
  Values operands = indices_along(index, normalize_axis(axis, x.rank()));
  operands.insert(operands.begin(), x);
  return apply(Op::gather, std::move(operands));
}

Value numbered(Graph& graph, const Shape& shape) {
  return reshape(iota(graph, element_count(shape)), shape);
}

Value spread(Value values, Value places, const Shape& space) {
  const int64_t kept = values.rank() - places.rank();
  const auto outer = std::span(values.shape()).first(kept);
  const Expr count = element_count(space);
  const Value zeros = full(values, joined({outer, Shape{count + 1}}), 0);
  const Value sums = apply(Op::scatter_add, {zeros, values, places}, {.axis = kept});
  return reshape(slice(sums, kept, 0, count), joined({outer, space}));
}

Value write_through(Value base, Value view, Value values) {
  values = broadcast(cast(values, view.dtype()), view.shape());
  if (view == base) return values;
  const Value parent = view.operand(0);
  const Attributes& at = view.attributes();
  if (view.op() == Op::reshape) return write_through(base, parent, reshape(values, parent.shape()));
  if (view.op() == Op::permute) return write_through(base, parent, unpermute(values, at.axes));
  if (view.op() == Op::slice && at.step == 1)
    return write_through(base, parent, write_slice(parent, at, values));
  const Value places = replay_views(base, view, numbered(base.graph(), base.shape()));
  return reshape(apply(Op::scatter, {flatten(base), values, places}), base.shape());
}

Value replay_views(Value base, Value view, Value other) {
  if (view == base) return other;
  SUPPLE_ASSERT(has_trait(view.op(), trait::view));
  return apply(view.op(), {replay_views(base, view.operand(0), other)}, view.attributes());
}

Value flat_scatter(const Node& node) {
  const Attributes& at = node.attributes;
  const std::span<const Expr> shape = node.operands[0].shape();
  const auto indices = std::span(node.operands).subspan(2);
  Value position;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Expr size = shape[at.axis + i];
    Value index = cast(indices[i], DType::i64);
    // Picking from 0, 1, 2... checks an index and wraps it.
    if (indices.size() > 1)
      index = apply(Op::gather, {iota(*node.graph, size), index}, {.wrap = at.wrap});
    position = position ? position * ops::size(*node.graph, size) + index : index;
  }
  const auto before = shape.first(at.axis);
  const auto after = shape.subspan(at.axis + indices.size());
  const Shape middle = position.shape();
  const auto as_three_axes = [&](Value x, std::span<const Expr> sizes) {
    return reshape(widest_of_kind(x),
                   {element_count(before), element_count(sizes), element_count(after)});
  };
  const Value updates = broadcast(node.operands[1], joined({before, middle, after}));
  const Value result =
      apply(node.op,
            {as_three_axes(node.operands[0], shape.subspan(at.axis, indices.size())),
             as_three_axes(updates, middle), reshape(position, {element_count(middle)})},
            {.axis = 1, .wrap = at.wrap});
  return cast(reshape(result, node.types[0].shape), node.types[0].dtype);
}

Expr read_size(Value count) {
  const Expr symbol = count.graph().new_symbol();
  apply(Op::read_size, {cast(reshape(count, {}), DType::i64)}, {.size = symbol});
  return symbol;
}

Value true_positions(Value mask) {
  Graph& graph = mask.graph();
  const Value flags = truth(flatten(mask));
  const Expr length = flags.shape()[0];
  // Those that are false all land in one spare place at the end.
  const Value places = where(flags, apply(Op::cumsum, {flags}) - 1, size(graph, length));
  const Value packed =
      apply(Op::scatter, {full(places, {length + 1}, 0), iota(graph, length), places});
  return slice(packed, 0, 0, read_size(sum(flags, {0})));
}

Values true_indices(Value mask) {
  Value position = true_positions(mask);
  Values indices(mask.rank(), position);
  for (int64_t axis = mask.rank() - 1; axis > 0; --axis) {
    const Value length = size(mask.graph(), mask.shape()[axis]);
    indices[axis] = fmod(position, length);
    indices[0] = position = div_trunc(position, length);
  }
  return indices;
}

}  // namespace supple::ops
