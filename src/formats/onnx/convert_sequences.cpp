// ONNX's sequences that are pieces of one tensor. Their lengths may be known only at run time.
#include <algorithm>

#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "ops/math.h"

namespace supple::onnx {
namespace {

Value sequence_in(Call& call) {
  const Value list = call.input(0);
  if (!list.type().is_list()) fail("it needs a sequence, not {}", list.type());
  return list;
}

Values split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int64_t axis = call.integer("axis", 0);
  const bool keeps_axis = call.flag("keepdims", true);
  const Value given = call.optional_input(1);
  if (!given)
    return {ops::apply(keeps_axis ? Op::split : Op::unbind, {x},
                       {.axis = axis, .size = keeps_axis ? 1 : 0})};
  const Shape sizes = call.sizes(1);
  // Listed sizes are of this kind when all are equal but for a last that is no larger.
  if (sizes.empty() ||
      std::count(sizes.begin(), sizes.end() - 1, sizes[0]) + 1 != std::ssize(sizes))
    fail("pieces of the sizes [{}] are not supported yet", join(sizes));
  const Value list = ops::apply(Op::split, {x}, {.axis = axis, .size = sizes[0]});
  if (given.rank() > 0) {
    const auto reason = [&] {
      return strformat("cannot split {} evenly into [{}]", x.type(), join(sizes));
    };
    const Expr total = sizes[0] * (std::ssize(sizes) - 1) + sizes.back();
    x.graph().require({sym::Relation::equal, total, ops::size_along(x, axis)}, reason);
    x.graph().require({sym::Relation::equal, list.type().length, std::ssize(sizes)}, reason);
  }
  return {list};
}

Values sequence_at(Call& call) {
  const Value list = sequence_in(call);
  const Expr length = list.type().length;
  const Value given = ops::cast(ops::reshape(call.input(1), {}), DType::i64);
  const Value position =
      ops::where(ops::lt(given, 0), given + ops::size(call.graph(), length), given);
  const std::optional<Shape> known = ops::known_integers(position);
  return {
      ops::apply(Op::item, {list}, {.start = known ? known->front() : ops::read_size(position)})};
}

Values concat_from_sequence(Call& call) {
  const Value list = sequence_in(call);
  const int64_t cut = list.attributes().axis;
  const bool stacks = call.flag("new_axis");
  const int64_t axis = normalize_axis(call.integer("axis"), list.rank() + (stacks ? 1 : 0));
  if (list.op() == Op::split && !stacks && axis == cut) return {list.operand(0)};

  // The pieces side by side along an axis of their own, which needs them to be equal.
  Value x = list.operand(0);
  if (list.op() == Op::split) {
    Shape shape = x.shape();
    shape[cut] = list.attributes().size;
    shape.insert(shape.begin() + cut, list.type().length);
    x = ops::reshape(x, shape);
  }
  Axes order = first_axes(x.rank());
  order.erase(order.begin() + cut);
  order.insert(order.begin() + axis, cut);
  x = ops::permute(x, order);
  if (stacks) return {x};
  Shape shape = x.shape();
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return {ops::reshape(x, shape)};
}

}  // namespace

Converters sequence_converters() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt", sequence_at},
      {"SequenceLength",
       [](Call& call) {
         return Values{
             ops::cast(ops::size(call.graph(), sequence_in(call).type().length), DType::i64)};
       }},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace supple::onnx
