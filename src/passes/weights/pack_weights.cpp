#include "passes/weights/pack_weights.h"

#include <unordered_map>

#include "base/panels.h"
#include "ir/rewrite.h"
#include "kernels/gemm/formats.h"
#include "ops/build.h"
#include "ops/known_values.h"
#include "passes/weights/weight_store.h"

namespace supple {
namespace {

const Tensor* weight_of(const Node& node) {
  const bool multiplies =
      node.op == Op::matmul || (node.op == Op::convolve && node.attributes.groups == 1);
  if (!multiplies || node.types[0].dtype != DType::f32) return nullptr;
  const Tensor* weight = stored_weight(node.operands[1]);
  return weight != nullptr && weight->rank() == 2 && weight->element_count() > 0 ? weight : nullptr;
}

Value with_right_operand(const Node& product, Value rhs) {
  Values operands = product.operands;
  operands[1] = rhs;
  return ops::apply(product.op, std::move(operands), product.attributes);
}

}  // namespace

Graph pack_weights(const Graph& graph, int64_t panel_width) {
  std::vector<WeightRequest> requests;
  std::unordered_map<const Tensor*, size_t> positions;
  for (const Node& node : graph.nodes()) {
    const Tensor* weight = weight_of(node);
    if (weight == nullptr || !positions.emplace(weight, requests.size()).second) continue;
    const WeightFormat& format = *format_holding(weight->dtype());
    requests.push_back(
        {*weight, format.name, panel_shape(weight->shape(), panel_width, format.word_terms)});
  }
  const std::vector<Tensor> panels = obtain_weights(
      requests, [&](size_t i, const Tensor& room) { pack_panels(requests[i].source, room); });

  Values matrices(requests.size());
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& product =
        copier.copy(node, [&](const Graph& region) { return pack_weights(region, panel_width); });
    const auto constant = [&](const Tensor& tensor) {
      return ops::constant(copier.graph(), tensor, node.types[0].device);
    };
    if (const Tensor* weight = weight_of(node)) {
      Value& matrix = matrices[positions.at(weight)];
      if (!matrix) {
        matrix = ops::apply(Op::from_panels, {constant(panels[positions.at(weight)])},
                            {.size = weight->shape()[1]});
        matrix = ops::cast(ops::slice(matrix, 0, 0, weight->shape()[0]), DType::f32);
      }
      copier.assign(node, {with_right_operand(product, matrix)});
    } else if (is_depthwise(node) && is_widening(node.operands[1]) &&
               stored_weight(node.operands[1]) != nullptr) {
      const Tensor filters = converted(*stored_weight(node.operands[1]), DType::f32);
      copier.assign(node, {with_right_operand(product, constant(filters))});
    }
  }
  return copier.finish();
}

Graph unpack_weights(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() == Op::convolve && value.operand(3)) {
      return ops::apply(Op::convolve, {value.operand(0), value.operand(1), value.operand(2)},
                        value.attributes());
    }
    // A slice of the words' padding goes with them, so that the weight is a plain constant again.
    const Value matrix = value.op() == Op::slice ? value.operand(0) : value;
    const bool is_packed =
        value.op() == Op::from_panels && constant_of(value.operand(0)) != nullptr;
    if (!is_packed && (matrix == value || constant_of(matrix) == nullptr)) return {};
    const std::optional<Tensor> plain = ops::fold(value.node());
    return plain ? ops::constant(value.graph(), *plain, value.type().device) : Value();
  });
}

}  // namespace supple
