// Slices and pads. Slices of one value that do not overlap are one `Split`.
#include <algorithm>
#include <map>

#include "formats/onnx/export/exporter.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

bool is_static_piece(const Node& node) {
  const Attributes& at = node.attributes;
  return node.op == Op::slice && at.step == 1 && at.start.is_constant() && at.size.is_constant() &&
         at.size != 0 && node.operands[0].shape()[at.axis].is_constant();
}

/// The lengths of the pieces that the slice and its siblings cut their axis into, by their starts.
/// It is empty unless those cover the axis, or are enough to be worth copying the gaps.
std::map<int64_t, int64_t> split_around(const Exporter& out, Value slice) {
  if (!is_static_piece(slice.node())) return {};
  const int64_t axis = slice.attributes().axis;
  const int64_t length = slice.operand(0).shape()[axis].constant();
  std::map<int64_t, int64_t> pieces;
  for (const Node* reader : out.readers(slice.operand(0))) {
    if (!is_static_piece(*reader) || reader->attributes.axis != axis) continue;
    const int64_t size = reader->attributes.size.constant();
    if (pieces.emplace(reader->attributes.start.constant(), size).first->second != size) return {};
  }
  std::map<int64_t, int64_t> gaps;
  int64_t end = 0;
  int64_t covered = 0;
  for (const auto& [start, size] : pieces) {
    if (start < end) return {};
    if (start > end) gaps[end] = start - end;
    end = start + size;
    covered += size;
  }
  if (pieces.size() < 2 || 4 * covered < length) return {};
  if (end < length) gaps[end] = length - end;
  pieces.merge(gaps);
  return pieces;
}

/// A bound that ONNX's clamping and counting from the end turn into `place`, which is not negative.
Expr plainest_bound(Expr place, Expr length) {
  if (place.is_constant()) return place;
  if (place == length) return sym::Range::highest;
  const auto is_from_end = [&](Expr x) {
    return (x - length).is_constant() && (x - length).constant() < 0;
  };
  if (is_from_end(place)) return place - length;
  for (const Expr side : place.node().operands) {
    if (place == sym::min(side, length) && side != length && sym::provably_at_most(0, side))
      return side;
    if (place == sym::max(side, 0) && is_from_end(side)) return side - length;
  }
  return place;
}

std::pair<Expr, Expr> bounds_of(Value slice) {
  const Attributes& at = slice.attributes();
  const Expr length = slice.operand(0).shape()[at.axis];
  if (at.step < 0) {
    if (at.step == -1 && at.size == length) return {-1, sym::Range::lowest};
    // The place before the first can be written only by counting from the end.
    const Expr start = sym::max(at.start, 0) - length;
    return {start, start + at.size * at.step};
  }
  const Expr rest = length - at.start;
  const bool takes_the_rest = at.size == sym::ceil_div(rest, at.step) ||
                              at.size == sym::ceil_div(sym::max(rest, 0), at.step) ||
                              at.size == sym::max(sym::ceil_div(rest, at.step), 0);
  return {plainest_bound(at.start, length),
          plainest_bound(takes_the_rest ? length : at.start + at.size * at.step, length)};
}

/// The mask whose true positions these are, as `ops::true_positions` finds them.
Value mask_behind(Value slice) {
  const Value packed = slice.operand(0);
  const Attributes& at = slice.attributes();
  if (packed.op() != Op::scatter || packed.rank() != 1 || at.start != 0 || at.step != 1 ||
      packed.operand(1).op() != Op::iota || packed.operand(2).op() != Op::where)
    return {};
  const Value places = packed.operand(2);
  const Value flags = places.operand(0);
  const Value ranks = places.operand(1);
  const bool counts = ranks.op() == Op::sub && ranks.operand(0).op() == Op::cumsum &&
                      ranks.operand(0).operand(0) == flags &&
                      single_number(ranks.operand(1)) == Number(int64_t{1});
  const Value spare = places.operand(2);
  const bool drops = (spare.op() == Op::size && spare.attributes().size == flags.shape()[0]);
  const auto is_total = [&](const Node& node) {
    if (node.op != Op::read_size || node.attributes.size != at.size) return false;
    Value total = node.operands[0];
    if (total.op() == Op::reshape) total = total.operand(0);
    return total.op() == Op::reduce_sum && total.operand(0) == flags;
  };
  return counts && drops && flags.rank() == 1 &&
                 std::ranges::any_of(slice.graph().nodes(), is_total)
             ? flags
             : Value();
}

}  // namespace

Name emit_slice(Exporter& out, Value slice) {
  Sizes& sizes = out.sizes();
  if (const auto pieces = split_around(out, slice); !pieces.empty()) {
    const auto lengths = pieces | std::views::values;
    const Names all = out.draft().add(
        "Split", {out[slice.operand(0)], sizes.constants({lengths.begin(), lengths.end()})},
        integer("axis", slice.attributes().axis), pieces.size());
    return all[std::distance(pieces.begin(), pieces.find(slice.attributes().start.constant()))];
  }
  if (const Value mask = mask_behind(slice))
    return out.add("Squeeze", {out.add("NonZero", {out[mask]}), sizes.constants({0})});
  Shape starts;
  Shape ends;
  Axes axes;
  Axes steps;
  do {
    const auto [start, end] = bounds_of(slice);
    starts.push_back(start);
    ends.push_back(end);
    axes.push_back(slice.attributes().axis);
    steps.push_back(slice.attributes().step);
    slice = slice.operand(0);
  } while (out.is_private(slice, Op::slice) && split_around(out, slice).empty() &&
           std::ranges::count(axes, slice.attributes().axis) == 0);
  return out.add("Slice", {out[slice], sizes.vector(starts), sizes.vector(ends),
                           sizes.constants(axes), sizes.constants(steps)});
}

std::optional<Name> emit_selection(Exporter& out, Value slice) {
  if (!split_around(out, slice).empty()) return std::nullopt;
  const Attributes& at = slice.attributes();
  const Expr from_end = at.start - slice.operand(0).shape()[at.axis];
  const Expr place = from_end.is_constant() && !at.start.is_constant() ? from_end : at.start;
  return out.add("Gather", {out[slice.operand(0)], out.sizes().scalar(place)},
                 integer("axis", at.axis));
}

Name emit_pad(Exporter& out, Value pad) {
  const Value fill = pad.operand(1);
  const DType dtype = pad.dtype();
  const DType carrier = dtype == DType::i16 || dtype == DType::bf16 ? carrier_of(dtype) : dtype;
  const int64_t rank = pad.rank();
  Shape amounts(2 * rank, 0);
  do {
    const Attributes& at = pad.attributes();
    pad = pad.operand(0);
    amounts[at.axis] = amounts[at.axis] + at.start;
    amounts[rank + at.axis] = amounts[rank + at.axis] + at.size - at.start - pad.shape()[at.axis];
  } while (out.is_private(pad, Op::pad) && pad.operand(1) == fill);
  const Name padded =
      out.add("Pad", {out.as(pad, dtype, carrier), out.sizes().vector(amounts),
                      reshaped(out, out.as(fill, dtype, carrier), fill.shape(), {})});
  return out.cast(padded, carrier, dtype);
}

}  // namespace supple::onnx
