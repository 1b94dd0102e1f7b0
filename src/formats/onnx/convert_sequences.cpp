// ONNX's sequences and optionals. They exist only while importing, but for a sequence of the pieces
// of one tensor, whose length may be known only at run time.
#include <algorithm>

#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "ops/math.h"

namespace supple::onnx {
namespace {

const Datum& sequence_in(OnnxCall& call) {
  if (!call.datum(0).is_sequence()) fail("it needs a sequence");
  return call.datum(0);
}

Results as_sequence(Values items) { return std::vector{Datum(std::move(items))}; }

/// A position among `count`, which may count from the end of `items`.
Values::iterator place_in(Values& items, OnnxCall& call, size_t input, int64_t count) {
  int64_t place = call.optional_input(input) ? fixed(call.size(input), "the position") : count - 1;
  if (place < 0 && call.optional_input(input)) place += std::ssize(items);
  if (place < 0 || place >= count) fail("a sequence of {} has no position {}", items.size(), place);
  return items.begin() + place;
}

Results sequence_insert(OnnxCall& call) {
  Values items = sequence_in(call).sequence();
  items.insert(place_in(items, call, 2, std::ssize(items) + 1), call.input(1));
  return as_sequence(std::move(items));
}

Results sequence_erase(OnnxCall& call) {
  Values items = sequence_in(call).sequence();
  items.erase(place_in(items, call, 1, std::ssize(items)));
  return as_sequence(std::move(items));
}

Results sequence_empty(OnnxCall& call) {
  call.attribute("dtype");
  return as_sequence({});
}

Value sequence_length(OnnxCall& call) {
  const Datum& sequence = sequence_in(call);
  const Expr length = sequence.items ? std::ssize(*sequence.items) : sequence.value.type().length;
  return ops::cast(ops::size(call.graph(), length), DType::i64);
}

bool holds_something(const OnnxCall& call) { return call.datum(0).value || call.datum(0).items; }

Results optional(OnnxCall& call) {
  call.attribute("type");
  return std::vector{call.datum(0)};
}

Results optional_element(OnnxCall& call) {
  if (!holds_something(call)) fail("the optional is empty");
  return std::vector{call.datum(0)};
}

Results split_to_sequence(OnnxCall& call) {
  const Value x = call.input(0);
  const int64_t axis = call.axis(x.rank(), 0);
  const bool keeps_axis = call.flag("keepdims", true);
  if (!call.optional_input(1))
    return ops::apply(keeps_axis ? Op::split : Op::unbind, {x},
                      {.axis = axis, .size = keeps_axis ? 1 : 0});
  const Shape sizes = call.sizes(1, Sign::nonnegative);
  if (call.input(1).rank() == 0)
    return ops::apply(Op::split, {x}, {.axis = axis, .size = sizes[0]});
  Values pieces;
  Expr start = 0;
  for (const Expr size : sizes)
    pieces.push_back(ops::slice(x, axis, std::exchange(start, start + size), size));
  x.graph().require({sym::Relation::equal, start, x.shape()[axis]},
                    [&] { return strformat("cannot split {} into [{}]", x.type(), join(sizes)); });
  return as_sequence(std::move(pieces));
}

Values sequence_at(OnnxCall& call) {
  if (std::optional<Values> items = sequence_in(call).items) {
    if (call.is_fixed(1)) return {*place_in(*items, call, 1, std::ssize(*items))};
    return {ops::apply(Op::gather, {ops::stack(*items, 0), ops::reshape(call.input(1), {})},
                       {.wrap = true})};
  }
  const Value list = sequence_in(call).value;
  const Expr length = list.type().length;
  const Value given = ops::cast(ops::reshape(call.input(1), {}), DType::i64);
  const Value position =
      ops::where(ops::lt(given, 0), given + ops::size(call.graph(), length), given);
  const std::optional<Shape> known = ops::known_integers(position);
  return {
      ops::apply(Op::item, {list}, {.start = known ? known->front() : ops::read_size(position)})};
}

Values concat_from_sequence(OnnxCall& call) {
  const bool stacks = call.flag("new_axis");
  if (const std::optional<Values>& items = sequence_in(call).items)
    return {(stacks ? ops::stack : ops::cat)(*items, call.integer("axis"))};
  const Value list = sequence_in(call).value;
  const int64_t cut = list.attributes().axis;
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
  x = move_axis(x, cut, axis);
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
      {"Optional", optional},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement",
       [](OnnxCall& call) {
         return ops::constant(call.graph(),
                              tensor_of(int64_t{holds_something(call)}, DType::boolean));
       }},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](OnnxCall& call) { return as_sequence(call.alike_inputs()); }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", sequence_length},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace supple::onnx
