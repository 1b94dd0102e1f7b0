#include "passes/padding/attention_masks.h"

#include <algorithm>

#include "ops/math.h"

namespace supple::padding {
namespace {

/// The shape of the scores, with the sequences split off its first axis.
Shape scores_by_sequence(const Node& attention, const TokenSpace& space) {
  Shape scores = attention.types[0].shape;
  scores.back() = space.length;
  scores[0] = sym::exact_quotient(scores[0], space.sequences).value();
  return joined({Shape{space.sequences}, scores});
}

}  // namespace

TokenSpace space_of_keys(const Node& attention) {
  const Shape& shape = attention.types[0].shape;
  Expr sequences = shape.size() > 2 ? shape[0] : 1;
  // With three axes, the heads may have been merged into the first.
  if (shape.size() == 3 && sequences.kind() == sym::Kind::sum && sequences.node().terms.size() == 1)
    sequences = element_count(sequences.node().terms[0].factors);
  return {sequences, attention.operands[1].shape().end()[-2]};
}

std::optional<TokenAxes> attention_axes(const Shape& shape, const TokenSpace& space) {
  if (shape.end()[-2] != space.length) return std::nullopt;
  const Digit position{std::ssize(shape) - 2, space.length};
  if (space.sequences == 1) return TokenAxes{position};
  const std::optional<Expr> heads = sym::exact_quotient(shape[0], space.sequences);
  if (shape.size() < 3 || !heads) return std::nullopt;
  return TokenAxes{{0, space.sequences, *heads}, position};
}

Values masks_by_sequence(const Node& attention, const Values& operands, const TokenSpace& space) {
  const Shape scores = scores_by_sequence(attention, space);
  Values masks(operands.begin() + 3, operands.end());
  for (Value& mask : masks) {
    if (!mask) continue;
    Shape shape = joined({Shape(scores.size() - mask.rank(), 1), mask.shape()});
    if (shape[1] != 1 && space.sequences != 1) {
      Shape merged(shape.begin() + 1, shape.end());
      merged[0] = attention.types[0].shape[0];
      mask = ops::broadcast(mask, merged);
      std::copy_n(scores.begin(), 2, shape.begin());
    }
    mask = ops::reshape(mask, shape);
  }
  return masks;
}

MaskPeaks::MaskPeaks(const Node& attention, const Values& operands, const TokenSpace& space) {
  const Shape scores = scores_by_sequence(attention, space);
  Values masks = masks_by_sequence(attention, operands, space);
  for (Value& mask : masks) {
    if (mask && is_float(mask.dtype())) mask = ops::cast(mask, DType::f32);
  }
  const Attributes& at = attention.attributes;
  Graph& graph = (*std::ranges::find(masks, true, [](Value mask) { return bool(mask); })).graph();
  const Value peaks = graph.add(Op::mask_peaks, std::move(masks),
                                {.shape = scores, .fill = at.fill, .adds_fill = at.adds_fill});
  of_keys = ops::slice(peaks, 1, 0, space.length);
  of_queries = ops::slice(peaks, 1, space.length, scores.end()[-2]);
}

bool have_same_masks(const Node& a, const Node& b) {
  const auto key = [](const Node& node) {
    const Attributes& at = node.attributes;
    return std::tuple(Values(node.operands.begin() + 3, node.operands.end()), node.types[0].shape,
                      at.fill, at.adds_fill, at.zero_masked, at.zero_nan);
  };
  return key(a) == key(b);
}

}  // namespace supple::padding
