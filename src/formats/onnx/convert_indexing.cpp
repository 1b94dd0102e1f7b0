// ONNX's ops that pick, join and pad elements.
#include "formats/onnx/call.h"
#include "formats/onnx/runtime_axes.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

using ops::apply;
using sym::Range;
using sym::Relation;

/// Checks a position in an axis of one element. Supple's own exports state their checks so, as the
/// largest of several sizes, and each of those is a fact again.
void require_only_position(Graph& graph, Expr position) {
  const auto reason = [] { return "an index is out of range for size 1"; };
  graph.require({Relation::at_most, -1, position}, reason);
  for (const Expr part :
       position.kind() == sym::Kind::max ? position.node().operands : Shape{position})
    graph.require({Relation::at_most, part, 0}, reason);
}

Values gather(OnnxCall& call) {
  const Value x = call.input(0);
  const Value picks = call.input(1);
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  // One known position is a view, and its bounds are checked with the other sizes.
  if (const auto known = picks.rank() == 0 && is_integer(picks.dtype()) ? ops::known_integers(picks)
                                                                        : std::nullopt) {
    return {ops::select(x, axis, ops::from_front(known->front(), x.shape()[axis]))};
  }
  if (x.shape() == Shape{1} && picks.shape() == Shape{1} && is_integer(picks.dtype())) {
    if (const auto known = ops::known_integers(picks)) {
      require_only_position(call.graph(), known->front());
      return {x};
    }
  }
  return {apply(Op::gather, {x, picks}, {.axis = axis, .wrap = true})};
}

Values gather_elements(OnnxCall& call) {
  const Value x = call.input(0);
  const Value picks = call.input(1);
  if (picks.rank() != x.rank())
    fail("{} and its indices {} differ in rank", x.type(), picks.type());
  Values operands = ops::indices_along(picks, normalize_axis(call.integer("axis", 0), x.rank()));
  operands.insert(operands.begin(), x);
  return {apply(Op::gather, std::move(operands), {.wrap = true})};
}

Values gather_nd(OnnxCall& call) {
  const Value x = call.input(0);
  const Value tuples = call.input(1);
  const int64_t batch_axes = call.integer("batch_dims", 0);
  const Range width = tuples.rank() > 0 ? tuples.shape().back().range() : Range();
  if (batch_axes < 0 || batch_axes >= tuples.rank() || width.low != width.high || width.low < 1 ||
      width.low > x.rank()) {
    fail("cannot index {} with {} after {} batch axes", x.type(), tuples.type(), batch_axes);
  }
  Values operands = {x};
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    operands.push_back(ops::positions(ops::select(tuples, -1, 0), axis));
  for (int64_t part = 0; part < width.low; ++part)
    operands.push_back(ops::select(tuples, -1, part));
  return {apply(Op::gather, std::move(operands), {.wrap = true})};
}

/// Sizes that older opsets give as an attribute, and newer ones as an input.
Shape sizes_or_attribute(OnnxCall& call, size_t position, std::string_view name) {
  const std::optional<Axes> listed = call.integers(name);
  return listed ? Shape(listed->begin(), listed->end()) : call.sizes(position);
}

Values convert_slice(OnnxCall& call) {
  Value x = call.input(0);
  if (!call.is_fixed(3) || !call.is_fixed(4)) {
    const Value axes = call.optional_input(3) ? call.input(3) : ops::positions(call.input(1, 1), 0);
    return {slice_axes(call, x, call.input(1), call.input(2), axes, call.optional_input(4))};
  }
  const Shape starts = sizes_or_attribute(call, 1, "starts");
  const Shape ends = sizes_or_attribute(call, 2, "ends");
  const Axes axes = call.attribute_or_input("axes", 3).value_or(first_axes(std::ssize(starts)));
  const Axes steps = call.optional_input(4) ? call.constants(4) : Axes(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      sorted_axes(axes, x.rank()).size() != starts.size()) {
    fail("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
         steps.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    // Going backwards from before the first element, ONNX starts at it, where Python takes nothing.
    const Expr size = x.shape()[normalize_axis(axes[i], x.rank())];
    const Expr start = steps[i] < 0 ? sym::max(starts[i], sym::min(-size, -1)) : starts[i];
    x = ops::slice_between(x, axes[i], start, ends[i], steps[i]);
  }
  return {x};
}

Shape split_sizes(OnnxCall& call, Expr total) {
  if (call.optional_input(1)) return call.sizes(1, Sign::nonnegative);
  if (const std::optional<Axes> listed = call.integers("split"))
    return {listed->begin(), listed->end()};
  const auto count = static_cast<int64_t>(call.output_count());
  if (count == 0 || call.integer("num_outputs", count) != count)
    fail("`num_outputs` does not match its {} outputs", count);
  // Before opset 18 the pieces are equal; from then on the last may be shorter.
  Shape sizes(count, sym::ceil_div(total, count));
  if (call.opset() < 18) return sizes;
  sizes.back() = total - sizes[0] * (count - 1);
  // This one check proves that each piece fits.
  call.graph().require({Relation::at_most, 0, sizes.back()},
                       [&] { return strformat("cannot split {} into {} pieces", total, count); });
  return sizes;
}

Values convert_split(OnnxCall& call) {
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const Shape sizes = split_sizes(call, x.shape()[axis]);
  Shape starts = {0};
  for (const Expr size : sizes) starts.push_back(starts.back() + size);
  call.graph().require({Relation::equal, starts.back(), x.shape()[axis]}, [&] {
    return strformat("cannot split axis {} of {} into [{}]", axis, x.type(), join(sizes));
  });
  Values pieces;
  for (size_t i = 0; i < sizes.size(); ++i)
    pieces.push_back(ops::slice(x, axis, starts[i], sizes[i]));
  return pieces;
}

/// Pads with elements of the axis itself, after negative amounts have cut it.
Value pad_from_within(Value x, int64_t axis, Expr before, Expr after, std::string_view mode) {
  using namespace ops;
  if (before == 0 && after == 0) return x;
  Graph& graph = x.graph();
  x = ops::pad(x, axis, sym::min(before, 0), sym::min(after, 0), full(x, {}, 0));
  before = sym::max(before, 0);
  after = sym::max(after, 0);
  const Expr length = size_along(x, axis);
  const Value place = iota(graph, length + before + after) - size(graph, before);
  const Value last = cast(size(graph, length - 1), DType::i64);
  if (mode == "edge") return take(x, axis, clamp(place, 0, last));
  if (mode == "wrap") return take(x, axis, remainder(place, last + 1));
  return take(x, axis, last - abs(last - remainder(place, max(last * 2, 1))));
}

/// The amounts before each axis, and then those after.
Shape pad_amounts(OnnxCall& call, Axes& axes) {
  if (call.is_fixed(3)) {
    if (call.optional_input(3)) axes = call.constants(3);
    return sizes_or_attribute(call, 1, "pads");
  }
  const Value listed = call.input(3, 1);
  const Value given = ops::reshape(call.input(1), {2, listed.shape()[0]});
  Values sides;
  for (const int64_t side : {0, 1}) {
    sides.push_back(per_axis(std::ssize(axes), listed, ops::select(given, 0, side),
                             ops::literal(call.graph(), int64_t{0})));
  }
  return call.scope().sizes_in(ops::cat(sides, 0), Sign::any);
}

Value convert_pad(OnnxCall& call) {
  Value x = call.input(0);
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Axes axes = first_axes(x.rank());
  const Shape amounts = pad_amounts(call, axes);
  const Value fill = call.optional_input(2) ? ops::reshape(call.input(2), {})
                                            : ops::full(x, {}, call.real("value", 0));
  if (amounts.size() != 2 * axes.size())
    fail("{} axes cannot take the pads [{}]", axes.size(), join(amounts));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr after = amounts[i + axes.size()];
    x = mode == "constant" ? ops::pad(x, axes[i], amounts[i], after, fill)
                           : pad_from_within(x, axes[i], amounts[i], after, mode);
  }
  return x;
}

Value center_crop_pad(OnnxCall& call) {
  Value x = call.input(0);
  const Axes axes = call.integers("axes").value_or(first_axes(x.rank()));
  const Shape sizes = call.sizes(1, Sign::nonnegative);
  if (sizes.size() != axes.size())
    fail("{} axes cannot take the sizes [{}]", axes.size(), join(sizes));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - ops::size_along(x, axes[i]);
    const Expr before = sym::select(growth, sym::floor_div(growth, 2), -sym::floor_div(-growth, 2));
    x = ops::pad(x, axes[i], before, growth - before, ops::full(x, {}, 0));
  }
  return x;
}

Value reverse_sequence(OnnxCall& call) {
  const Value x = call.input(0);
  const int64_t time = normalize_axis(call.integer("time_axis", 0), x.rank());
  const int64_t batch = normalize_axis(call.integer("batch_axis", 1), x.rank());
  const Value lengths = ops::reshape(call.input(1, 1), ops::positions(x, batch).shape());
  const Value place = ops::positions(x, time);
  const Value source = ops::where(ops::lt(place, lengths), lengths - 1 - place, place);
  return ops::take_along(x, time, ops::broadcast(source, x.shape()));
}

Values triangle(OnnxCall& call) {
  const Value x = call.input(0);
  if (x.rank() < 2) fail("it needs matrices, not {}", x.type());
  const Value diagonal = call.optional_input(1) ? ops::reshape(call.input(1), {})
                                                : ops::literal(x.graph(), int64_t{0});
  const Value distance = ops::positions(x, x.rank() - 1) - ops::positions(x, x.rank() - 2);
  const Value kept = call.flag("upper", true) ? ops::binary(Op::le, diagonal, distance)
                                              : ops::binary(Op::le, distance, diagonal);
  return {ops::where(kept, x, ops::constant(x.graph(), tensor_of(int64_t{0}, x.dtype())))};
}

Values nonzero(OnnxCall& call) {
  if (call.input(0).rank() == 0) fail("it needs an axis, not {}", call.input(0).type());
  return {ops::stack(ops::true_indices(call.input(0)), 0)};
}

Values compress(OnnxCall& call) {
  const bool has_axis = call.attribute("axis") != nullptr;
  const Value x = has_axis ? call.input(0) : ops::flatten(call.input(0));
  return {ops::take(x, call.integer("axis", 0), ops::true_positions(call.input(1)))};
}

Values top_k(OnnxCall& call) {
  call.attribute("sorted");
  const Value x = call.input(0);
  const int64_t axis = call.integer("axis", -1);
  const Expr count = call.opset() < 10 ? call.integer("k") : call.size(1, Sign::nonnegative);
  const Value order = apply(
      Op::argsort, {x}, {.axis = axis, .size = count, .descending = call.flag("largest", true)});
  return {ops::take_along(x, axis, order), order};
}

}  // namespace

Converters indexing_converters() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Compress", compress},
      {"Concat",
       [](OnnxCall& call) {
         return Values{apply(Op::cat, call.alike_inputs(), {.axis = call.integer("axis")})};
       }},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"NonZero", nonzero},
      {"Pad", convert_pad},
      {"ReverseSequence", reverse_sequence},
      {"Slice", convert_slice},
      {"Split", convert_split},
      {"TopK", top_k},
      {"Trilu", triangle},
  };
}

}  // namespace supple::onnx
