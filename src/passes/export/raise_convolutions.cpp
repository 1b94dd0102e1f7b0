#include "passes/export/raise_convolutions.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/library.h"
#include "ops/math.h"
#include "ops/windows.h"

namespace supple {
namespace {

using namespace ops;

Value raised(Value value) {
  if (value.op() != Op::convolve) return {};
  const Attributes& at = value.attributes();
  const Value x = value.operand(0);
  const Shape shape = joined(
      {Shape{value.shape().back()}, at.shape, Shape{sym::floor_div(x.shape().back(), at.groups)}});
  const Value weight = channels_first(reshape(transpose(value.operand(1)), shape));
  const Value y = apply(
      Op::conv, {channels_first(x), weight, value.operand(2)},
      {.strides = at.strides, .pads = at.pads, .dilations = at.dilations, .groups = at.groups});
  if (at.low == 0 && at.high == HUGE_VAL) return channels_last(apply(Op::relu, {y}));
  return channels_last(finish_convolution(y, {}, at));
}

}  // namespace

Graph raise_convolutions(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return raised(value); });
}

}  // namespace supple
