#include "passes/lower/pack_filters.h"

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {

bool has_live_filters(const Node& node) {
  if (node.op != Op::convolve || node.attributes.groups != 1) return false;
  Value source = node.operands[1];
  while (has_trait(source.op(), trait::view) && source.op() != Op::from_panels)
    source = source.operand(0);
  return source.op() == Op::input && source.dtype() == DType::f32;
}

Graph pack_filters(const Graph& graph, int64_t panel_width) {
  return rewrite_values(graph, [&](Value value) -> Value {
    if (!has_live_filters(value.node())) return {};
    Values operands = value.node().operands;
    const std::optional<Dims> sizes = static_dims(operands[1].shape());
    if (!sizes || (*sizes)[1] % panel_width != 0 || (*sizes)[0] * (*sizes)[1] == 0) return {};
    const Value cut =
        ops::reshape(operands[1], {(*sizes)[0], (*sizes)[1] / panel_width, panel_width});
    const Value panels = ops::apply(Op::copy, {ops::permute(cut, {1, 0, 2})});
    operands[1] = ops::apply(Op::from_panels, {panels}, {.size = (*sizes)[1]});
    return ops::apply(Op::convolve, std::move(operands), value.attributes());
  });
}

}  // namespace supple
