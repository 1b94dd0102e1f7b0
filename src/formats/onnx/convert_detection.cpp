// ONNX's ops on boxes.
#include <cmath>
#include <limits>

#include "formats/onnx/call.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The low and the high edge along each of two axes, as [..., 2, 2].
Value edges_of(Value boxes, bool are_centred) {
  const Value first = slice(boxes, -1, 0, 2);
  const Value second = slice(boxes, -1, 2, 2);
  if (are_centred) return stack({first - second / 2, first + second / 2}, -2);
  return stack({min(first, second), max(first, second)}, -2);
}

Value overlap_ratio(Value a, Value b) {
  const auto area = [](Value low, Value high) {
    const Value sides = max(high - low, 0);
    return select(sides, -1, 0) * select(sides, -1, 1);
  };
  const auto low = [](Value edges) { return select(edges, -2, 0); };
  const auto high = [](Value edges) { return select(edges, -2, 1); };
  const Value shared = area(max(low(a), low(b)), min(high(a), high(b)));
  return shared / (area(low(a), high(a)) + area(low(b), high(b)) - shared);
}

/// Each turn picks the best box that is left in each class, and drops those that overlap it.
Value non_max_suppression(OnnxCall& call) {
  Graph& graph = call.graph();
  const Value scores = call.input(1, 3);
  const Shape& shape = scores.shape();
  const Value edges = edges_of(expect_shape(call.input(0), {shape[0], shape[2], 4}, "the boxes"),
                               call.flag("center_point_box"));
  const auto setting = [&](size_t position, Number fallback) {
    return call.optional_input(position) ? reshape(call.input(position), {})
                                         : literal(graph, fallback);
  };
  const Value limit = min(cast(setting(2, 0), DType::i64), size(graph, shape[2]));
  LoopBuilder loop(
      graph, {call.optional_input(4) ? gt(scores, setting(4, 0.0)) : logical_not(is_nan(scores))});
  const Value is_left = loop.carried()[0];
  const Value finite = max(loop[scores], std::numeric_limits<float>::lowest());
  const Value best =
      apply(Op::argmax, {where(is_left, finite, -HUGE_VAL)}, {.axis = 2, .keep_dims = true});
  const Value chosen = apply(Op::gather, {loop[edges], positions(best, 0), best});
  const Value is_near = gt(overlap_ratio(unsqueeze(loop[edges], 1), chosen), loop[setting(3, 0.0)]);
  const Value stays = is_left & logical_not(is_near) & ne(positions(is_left, 2), best);
  const Value goes_on = truth(apply(Op::reduce_sum, {stays}, {.axes = {0, 1, 2}}));
  const Value pick = select(where(take_along(is_left, 2, best), best, -1), 2, 0);
  const Value picks = permute(loop.repeat_while(limit, goes_on, {stays}, {pick})[1], {1, 2, 0});
  Values found = true_indices(ge(picks, 0));
  found[2] = apply(Op::gather, {picks, found[0], found[1], found[2]});
  return stack(found, 1);
}

/// The largest of the four terms that a bilinear sample adds up, which is ONNX's "max" of a sample.
Value largest_term(Value x, Value images, const Values& places) {
  Value largest;
  for (const int corner : {0, 1, 2, 3}) {
    Values pixels;
    Value weight = full(x, {}, 1);
    for (const int i : {0, 1}) {
      const Value place = min(max(places[i], 0), size(x.graph(), x.shape()[2 + i] - 1));
      const Value low = floor(place);
      const bool is_high = (i == 0 ? corner % 2 : corner / 2) == 1;
      pixels.push_back(is_high ? low + 1 : low);
      weight = weight * (is_high ? place - low : 1 - (place - low));
    }
    const Value term = weight * sample(x, images, pixels,
                                       {.filter = Sampling::Filter::nearest,
                                        .padding = Sampling::Padding::border});
    largest = largest ? max(largest, term) : term;
  }
  return largest;
}

Value roi_align(OnnxCall& call) {
  Graph& graph = call.graph();
  const Value x = widen(call.input(0, 4));
  const Expr count = call.input(2, 1).shape()[0];
  const std::string_view usual = call.opset() < 16 ? "output_half_pixel" : "half_pixel";
  const std::string_view other = call.opset() < 16 ? "half_pixel" : "output_half_pixel";
  const bool is_centred =
      call.choice("coordinate_transformation_mode", {usual, other}) == "half_pixel";
  const Value boxes =
      widen(expect_shape(call.input(1), {count, 4}, "the boxes")) * call.real("spatial_scale", 1) -
      (is_centred ? 0.5 : 0);
  const int64_t ratio = call.integer("sampling_ratio", 0);
  // The axes are [box, channel, row, column, sample down, sample across].
  const auto on_axis = [&](int64_t axis, Expr length) {
    return reshape(iota(graph, length), joined({Shape{length}, Shape(5 - axis, 1)}));
  };
  const Shape by_box = {count, 1, 1, 1, 1, 1};
  Values places;
  Values grids;
  Value is_used;
  Value is_on_grid;
  for (int64_t i = 0; i < 2; ++i) {
    const Value start = reshape(select(boxes, 1, 1 - i), by_box);
    const Value extent = reshape(select(boxes, 1, 3 - i), by_box) - start;
    const int64_t bins = call.count(i == 0 ? "output_height" : "output_width", 1);
    const Value bin = (is_centred ? extent : max(extent, 1)) / bins;
    grids.push_back(ratio > 0 ? full(x, {}, ratio) : max(ceil(bin), 0));
    const Expr most = ratio > 0
                          ? ratio
                          : read_size(reduce(Op::reduce_max,
                                             pad(flatten(grids[i]), 0, 0, 1, full(x, {}, 1)), {0}));
    const Value point = on_axis(4 + i, most);
    places.push_back(start + (on_axis(2 + i, bins) + (point + 0.5) / max(grids[i], 1)) * bin);
    const Value counts =
        lt(point, grids[i]) & ge(places[i], -1) & le(places[i], size(graph, x.shape()[2 + i]));
    is_used = is_used ? is_used & counts : counts;
    is_on_grid = is_on_grid ? is_on_grid & lt(point, grids[i]) : lt(point, grids[i]);
  }
  if (call.choice("mode", {"avg", "max"}) == "max") {
    const Value terms = where(is_used, largest_term(x, reshape(call.input(2), by_box), places), 0);
    const Value none = where(gt(grids[0] * grids[1], 0), -HUGE_VAL, full(x, {}, 0));
    return cast(apply(Op::reduce_max, {where(is_on_grid, terms, none)}, {.axes = {4, 5}}),
                call.input(0).dtype());
  }
  const Value samples =
      sample(x, reshape(call.input(2), by_box), places, {.padding = Sampling::Padding::border});
  const Value shares = where(is_used, samples, 0) / max(grids[0] * grids[1], 1);
  return cast(apply(Op::reduce_sum, {shares}, {.axes = {4, 5}}), call.input(0).dtype());
}

}  // namespace

Converters detection_converters() {
  return {{"NonMaxSuppression", non_max_suppression}, {"RoiAlign", roi_align}};
}

}  // namespace supple::onnx
