#include "formats/mlir/legalize.h"

#include "formats/mlir/scalars.h"
#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/expand.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/windows.h"

namespace supple::mlir {
namespace {

using namespace ops;

Values expand_or_strip(const Node& node) {
  if (node.op != Op::conv) return expand(node);
  Sliding sliding = sliding_of(node);
  if (!static_dims(joined({sliding.strides, sliding.dilations}))) return expand(node);
  const Value x = take_padding(widen(node.operands[0]), sliding);
  const Value y = apply(Op::conv, {x, widen(node.operands[1])},
                        conv_attributes(sliding, node.attributes.groups));
  const Value bias = node.operands[2];
  return {cast(bias ? y + per_channel(bias, y.rank()) : y, node.types[0].dtype)};
}

/// An affine map cannot say that an axis broadcasts in some calls.
Value with_settled_batch(Value matrices, const Shape& result) {
  Shape shape = matrices.shape();
  for (int64_t back = 3; back <= matrices.rank(); ++back) {
    if (shape.end()[-back] != 1) shape.end()[-back] = result.end()[-back];
  }
  return broadcast(matrices, shape);
}

Value spelled_out(Value value) {
  const Op op = value.op();
  if (needs_formula(op)) return by_formula(value.node());
  if (has_trait(op, trait::scatters)) return flat_scatter(value.node());
  const bool folds =
      op == Op::matmul || has_trait(op, trait::reduction) || has_trait(op, trait::scans);
  if (!folds && op != Op::cat) return {};
  Values operands = value.node().operands;
  DType dtype = folds ? computed_in(value.dtype()) : value.dtype();
  // A reduction's loop adds terms one by one, which in f32 loses too much.
  if ((op == Op::reduce_sum || op == Op::cumsum) && is_float(dtype)) dtype = DType::f64;
  for (Value& operand : operands) {
    operand = cast(operand, dtype);
    if (op == Op::matmul) operand = with_settled_batch(operand, value.shape());
  }
  return cast(apply(op, std::move(operands), value.attributes()), value.dtype());
}

}  // namespace

Graph legalize(const Graph& graph) {
  const Graph expanded = rewrite(graph, [](const Node& node) {
    return has_trait(node.op, trait::composite) ? std::optional(expand_or_strip(node))
                                                : std::nullopt;
  });
  return rewrite_values(expanded, [](Value value) { return spelled_out(value); });
}

}  // namespace supple::mlir
