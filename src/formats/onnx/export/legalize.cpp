#include "formats/onnx/export/legalize.h"

#include <algorithm>
#include <numbers>

#include "ir/rewrite.h"
#include "ops/expand.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// As exporters wrote it before it was an op, which is the form that runtimes fuse.
Value gelu_by_erf(Value x) { return x * (erf(x / std::numbers::sqrt2) + 1) * 0.5; }

/// ONNX's windows are attributes, so they are constants.
Value conv_with_fixed_window(const Node& node) {
  Sliding sliding = sliding_of(node);
  if (!is_float(node.types[0].dtype) ||
      !static_dims(joined({sliding.size, sliding.strides, sliding.dilations})))
    return expand(node)[0];
  if (std::ranges::all_of(node.attributes.pads, [](Expr amount) {
        return amount.is_constant() && amount.constant() >= 0;
      }))
    return node;
  const Value x = take_padding(node.operands[0], sliding);
  return apply(Op::conv, {x, node.operands[1], node.operands[2]},
               conv_attributes(sliding, node.attributes.groups));
}

Value legal_form(const Node& node, int64_t opset) {
  const DType dtype = node.types[0].dtype;
  if (has_trait(node.op, trait::scatters))
    return node.operands.size() == 3 && node.operands[2].rank() == 1 ? node : flat_scatter(node);
  // ONNX Runtime takes an integer's remainder in f64.
  if (node.op == Op::fmod && is_float(dtype)) return node;
  if (has_formula(node.op)) return by_formula(node);
  if (node.op == Op::conv) return conv_with_fixed_window(node);
  if (node.op == Op::relu && !is_float(dtype)) return expand(node)[0];
  if (node.op == Op::gelu && (opset < 20 || dtype == DType::f64)) {
    return node.attributes.approximate ? expand(node)[0]
                                       : cast(gelu_by_erf(widen(node.operands[0])), dtype);
  }
  return node;
}

}  // namespace

Graph legalize(const Graph& graph, int64_t opset) {
  return rewrite(graph, [&](const Node& node) -> std::optional<Values> {
    // ONNX's layer norm keeps its statistics in f32.
    if (node.op == Op::layer_norm && node.types[0].dtype == DType::f64) return expand(node);
    if (node.types.size() != 1) return std::nullopt;
    return Values{legal_form(node, opset)};
  });
}

}  // namespace supple::onnx
