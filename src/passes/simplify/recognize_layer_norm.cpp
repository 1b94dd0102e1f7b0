#include "passes/simplify/recognize_layer_norm.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ops/build.h"
#include "passes/pattern.h"

namespace supple {
namespace {

bool keeps_trailing_axes(Value mean) {
  const Axes& axes = mean.attributes().axes;
  return mean.attributes().keep_dims && !axes.empty() && axes[0] + std::ssize(axes) == mean.rank();
}

Value normalization(Value value) {
  Value x;
  Value mean;
  Value centred;
  Value variance;
  Value epsilon;
  const Pattern centring = Pattern(Op::sub, {x, Pattern(Op::mean, {x}).as(mean)}).as(centred);
  const Pattern spread = Pattern(Op::mean, {{Op::mul, {centred, centred}}}).as(variance);
  const Pattern deviation(Op::sqrt, {{Op::add, {spread, epsilon}}});
  if (!Pattern(Op::div, {centring, deviation}).matches(value) &&
      !Pattern(Op::mul, {centring, {Op::div, {1, deviation}}}).matches(value)) {
    return {};
  }
  const std::optional<double> number = real_constant(epsilon);
  if (!number || x.type() != value.type() || !keeps_trailing_axes(mean) ||
      !(mean.attributes() == variance.attributes())) {
    return {};
  }
  return ops::apply(Op::layer_norm, {x}, {.axis = mean.attributes().axes[0], .epsilon = *number});
}

/// Takes a following multiplication as the weight (operand 1), or an addition as the bias (2).
Value affine(Value value, Op op, size_t operand) {
  Value norm;
  Value parameter;
  if (!Pattern(op, {Pattern(Op::layer_norm, {}).as(norm), parameter}).matches(value)) return {};
  Values operands = norm.node().operands;
  const auto normalized = norm.shape() | std::views::drop(norm.attributes().axis);
  if (operands[operand] || operands[2] || parameter.dtype() != norm.dtype() ||
      !std::ranges::equal(parameter.shape(), normalized)) {
    return {};
  }
  operands[operand] = parameter;
  return ops::apply(Op::layer_norm, std::move(operands), norm.attributes());
}

}  // namespace

Graph recognize_layer_norm(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (!is_wide_float(value) || !has_trait(value.op(), trait::elementwise)) return {};
    if (const Value weighted = affine(value, Op::mul, 1)) return weighted;
    if (const Value shifted = affine(value, Op::add, 2)) return shifted;
    return normalization(value);
  });
}

}  // namespace supple
