// ONNX's ops on boxes.
#include <array>
#include <cmath>
#include <limits>

#include "formats/onnx/call.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// Boxes, with a tensor for each of their numbers, so that vectors run from box to box.
struct Boxes {
  std::array<Value, 2> low;
  std::array<Value, 2> high;

  [[nodiscard]] Boxes map(FunctionRef<Value(Value)> change) const {
    return {{change(low[0]), change(low[1])}, {change(high[0]), change(high[1])}};
  }
  [[nodiscard]] Value area() const { return max(high[0] - low[0], 0) * max(high[1] - low[1], 0); }
};

Boxes boxes_in(Value rows, bool are_centred) {
  Boxes boxes;
  for (int64_t i = 0; i < 2; ++i) {
    const Value first = select(rows, -1, i);
    const Value second = select(rows, -1, 2 + i);
    boxes.low[i] = are_centred ? first - second / 2 : min(first, second);
    boxes.high[i] = are_centred ? first + second / 2 : max(first, second);
  }
  return boxes;
}

Value overlap_ratio(const Boxes& a, const Boxes& b) {
  const Value shared = Boxes{{max(a.low[0], b.low[0]), max(a.low[1], b.low[1])},
                             {min(a.high[0], b.high[0]), min(a.high[1], b.high[1])}}
                           .area();
  return shared / (a.area() + b.area() - shared);
}

/// Each turn picks the best box that is left in each class, and drops those that overlap it.
Value non_max_suppression(OnnxCall& call) {
  Graph& graph = call.graph();
  const Value scores = call.input(1, 3);
  const Shape& shape = scores.shape();
  const Boxes boxes = boxes_in(expect_shape(call.input(0), {shape[0], shape[2], 4}, "the boxes"),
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
  const Boxes chosen =
      boxes.map([&](Value x) { return apply(Op::gather, {loop[x], positions(best, 0), best}); });
  const Boxes all = boxes.map([&](Value x) { return unsqueeze(loop[x], 1); });
  const Value is_near = gt(overlap_ratio(all, chosen), loop[setting(3, 0.0)]);
  const Value stays = is_left & logical_not(is_near) & ne(positions(is_left, 2), best);
  const Value goes_on = truth(apply(Op::reduce_sum, {stays}, {.axes = {0, 1, 2}}));
  const Value pick = select(where(take_along(is_left, 2, best), best, -1), 2, 0);
  const Value picks = permute(loop.repeat_while(limit, goes_on, {stays}, {pick})[1], {1, 2, 0});
  Values found = true_indices(ge(picks, 0));
  found[2] = apply(Op::gather, {picks, found[0], found[1], found[2]});
  return stack(found, 1);
}

/// A weighted sum of pixels for each bin, with channels last so that a pixel is a row to add.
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
  // The axes are [tap down, tap across, box, row, column]. Each sample has two taps along each.
  const auto on_axis = [&](int64_t axis, Value vector) {
    return reshape(vector, joined({vector.shape(), Shape(4 - axis, 1)}));
  };
  Values operands = {channels_last(x), on_axis(2, call.input(2))};
  Value weights;
  Value is_on_grid;
  Value samples = full(x, {}, 1);  // In each bin.
  const bool takes_max = call.choice("mode", {"avg", "max"}) == "max";
  for (int64_t i = 0; i < 2; ++i) {
    const Value start = on_axis(2, select(boxes, 1, 1 - i));
    const Value extent = on_axis(2, select(boxes, 1, 3 - i)) - start;
    const int64_t bins = call.count(i == 0 ? "output_height" : "output_width", 1);
    const Value bin = (is_centred ? extent : max(extent, 1)) / bins;
    const Value grid = ratio > 0 ? full(x, {}, ratio) : max(ceil(bin), 0);
    const Expr most =
        ratio > 0
            ? ratio
            : read_size(reduce(Op::reduce_max, pad(flatten(grid), 0, 0, 1, full(x, {}, 1)), {0}));
    const Value tap = cast(on_axis(i, iota(graph, 2 * most)), x.dtype());
    const Value point = floor(tap * 0.5);
    const Value is_above = gt(tap, point * 2);
    const Value length = size(graph, x.shape()[2 + i]);
    const Value place =
        start + (on_axis(3 + i, iota(graph, bins)) + (point + 0.5) / max(grid, 1)) * bin;
    const Value counts = lt(point, grid) & ge(place, -1) & le(place, length);
    const Value inside = clamp(where(counts, place, 0), 0, length - 1);
    const Value below = floor(inside);
    operands.push_back(cast(min(below + is_above, length - 1), DType::i64));
    Value share = where(is_above, inside - below, 1 - (inside - below));
    share = where(counts, takes_max ? share : share / max(grid, 1), 0);
    weights = weights ? weights * share : share;
    is_on_grid = is_on_grid ? is_on_grid & lt(point, grid) : lt(point, grid);
    samples = samples * grid;
  }
  weights = unsqueeze(weights, 5);
  // A tap that does not count must not bring in a NaN.
  Value terms = where(ne(weights, 0), apply(Op::gather, std::move(operands)) * weights, 0);
  // ONNX's "max" is of the terms that a sample adds up. A bin with no samples gives 0.
  if (takes_max) {
    const Value none = where(gt(unsqueeze(samples, -1), 0), -HUGE_VAL, full(x, {}, 0));
    terms = where(unsqueeze(is_on_grid, 5), terms, none);
  }
  const Value bins = apply(takes_max ? Op::reduce_max : Op::reduce_sum, {terms}, {.axes = {0, 1}});
  return cast(channels_first(bins), call.input(0).dtype());
}

}  // namespace

Converters detection_converters() {
  return {{"NonMaxSuppression", non_max_suppression}, {"RoiAlign", roi_align}};
}

}  // namespace supple::onnx
