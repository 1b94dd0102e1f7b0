#include "passes/lower/lower_convolutions.h"

#include <unordered_map>

#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/math.h"
#include "ops/windows.h"
#include "passes/pattern.h"

namespace supple {
namespace {

bool is_lowered(const Node& node) {
  return node.op == Op::conv && computed_in(node.types[0].dtype) == DType::f32 &&
         node.types[0].rank() <= 5;
}

/// Narrows the bounds by what `reader` does to `value`, if it is a clamp that leaves some room.
bool absorb_clamp(const Node& reader, Value value, Attributes& at) {
  if (reader.op != Op::relu && reader.op != Op::max && reader.op != Op::min) return false;
  const std::optional<double> given =
      reader.op == Op::relu ? 0
                            : real_constant(reader.operands[reader.operands[0] == value ? 1 : 0]);
  if (!given || reader.types[0] != value.type()) return false;
  const double bound = as_real(convert(*given, DType::f32));
  if (!(at.low <= bound && bound <= at.high)) return false;
  (reader.op == Op::min ? at.high : at.low) = bound;
  return true;
}

Value lower(const Node& conv, Attributes at) {
  const Value weight = ops::channels_last(ops::widen(conv.operands[1]));
  const std::span<const Expr> sizes = weight.shape();
  const Value filters =
      ops::transpose(ops::reshape(weight, {sizes[0], element_count(sizes.subspan(1))}));
  const Value bias = conv.operands[2] ? ops::widen(conv.operands[2]) : Value();
  at.shape.assign(sizes.begin() + 1, sizes.end() - 1);
  // The widening comes last, so that the kernel can read what it widens.
  const Value given = conv.operands[0];
  const Value x = ops::widen(ops::channels_last(is_widening(given) ? given.operand(0) : given));
  const Value y = ops::apply(Op::convolve, {x, filters, bias}, at);
  return ops::cast(ops::channels_first(y), conv.types[0].dtype);
}

}  // namespace

Graph lower_convolutions(const Graph& graph) {
  const std::vector<const Node*> readers = only_readers(graph);
  std::unordered_map<const Node*, Value> clamped;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy = copier.copy(node, lower_convolutions);
    if (is_lowered(node)) {
      Attributes at = copy.attributes;
      const Node* last = &node;
      while (node.types[0].dtype == DType::f32 && readers[last->position] != nullptr &&
             absorb_clamp(*readers[last->position], *last, at)) {
        last = readers[last->position];
      }
      clamped[last] = lower(copy, std::move(at));
    }
    if (const auto found = clamped.find(&node); found != clamped.end())
      copier.assign(node, {found->second});
  }
  return copier.finish();
}

}  // namespace supple
