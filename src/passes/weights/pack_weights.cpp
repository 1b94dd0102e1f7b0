#include "passes/weights/pack_weights.h"

#include <unordered_map>

#include "base/panels.h"
#include "ir/rewrite.h"
#include "kernels/gemm/formats.h"
#include "ops/build.h"
#include "ops/known_values.h"
#include "passes/weights/exact_halves.h"
#include "passes/weights/weight_store.h"

namespace supple {
namespace {

/// The positions of the operands that its kernel wants in panels.
std::vector<size_t> weight_positions(const Node& node) {
  switch (node.op) {
    case Op::matmul_blocks: return {1, 2, 3};
    case Op::matmul_bytes:
    case Op::convolve_bytes: return {1};
    case Op::matmul:
    case Op::convolve:
      if (node.types[0].dtype == DType::f32 && node.attributes.groups == 1) return {1};
      [[fallthrough]];
    default: return {};
  }
}

const Tensor* packable(Value operand) {
  const Tensor* weight = stored_weight(operand);
  return weight != nullptr && weight->rank() == 2 && weight->element_count() > 0 ? weight : nullptr;
}

/// A smaller matrix stays in cache, where widening it would only take time.
constexpr int64_t min_narrowed_elements = 1 << 16;

DType packed_dtype(const Node& node, const Tensor& weight) {
  const bool may_narrow = node.op == Op::matmul && weight.dtype() == DType::f32 &&
                          weight.element_count() >= min_narrowed_elements &&
                          weight.shape()[0] % 2 == 0;
  return (may_narrow ? exact_half_dtype(weight) : std::nullopt).value_or(weight.dtype());
}

void fill_panels(const WeightRequest& request, const Tensor& room) {
  const Tensor& source = request.source;
  pack_panels(request.dtype == source.dtype() ? source : exact_halves(source, request.dtype), room);
}

/// Whether the value is f32 again of what `pack_weights` made 16 bits.
bool undoes_narrowing(const Node& node) {
  return node.op == Op::cast && node.operands[0].attributes().narrowed;
}

}  // namespace

Graph pack_weights(const Graph& graph, int64_t panel_width) {
  std::vector<WeightRequest> requests;
  std::unordered_map<const Tensor*, size_t> numbers;
  for (const Node& node : graph.nodes()) {
    for (const size_t position : weight_positions(node)) {
      const Tensor* weight = packable(node.operands[position]);
      if (weight == nullptr || !numbers.emplace(weight, requests.size()).second) continue;
      const WeightFormat& format = *format_holding(packed_dtype(node, *weight));
      requests.push_back({*weight, format.name,
                          panel_shape(weight->shape(), panel_width, format.word_terms),
                          format.dtype});
    }
  }
  const std::vector<Tensor> panels = obtain_weights(
      requests, [&](size_t i, const Tensor& room) { fill_panels(requests[i], room); });

  Values matrices(requests.size());
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy =
        copier.copy(node, [&](const Graph& region) { return pack_weights(region, panel_width); });
    const auto constant = [&](const Tensor& tensor) {
      return ops::constant(copier.graph(), tensor, node.types[0].device);
    };
    Values operands = copy.operands;
    for (const size_t position : weight_positions(node)) {
      const Tensor* weight = packable(node.operands[position]);
      if (weight == nullptr) continue;
      Value& matrix = matrices[numbers.at(weight)];
      if (!matrix) {
        const Tensor& packed = panels[numbers.at(weight)];
        matrix =
            ops::apply(Op::from_panels, {constant(packed)},
                       {.size = weight->shape()[1], .narrowed = packed.dtype() != weight->dtype()});
        matrix = ops::slice(matrix, 0, 0, weight->shape()[0]);
      }
      operands[position] = ops::cast(matrix, operands[position].dtype());
    }
    if (is_depthwise(node) && is_widening(operands[1]) && stored_weight(operands[1]) != nullptr)
      operands[1] = constant(converted(*stored_weight(operands[1]), DType::f32));
    if (operands != copy.operands)
      copier.assign(node, {ops::apply(node.op, std::move(operands), copy.attributes)});
  }
  return copier.finish();
}

Graph unpack_weights(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() == Op::convolve && value.operand(3)) {
      return ops::apply(Op::convolve, {value.operand(0), value.operand(1), value.operand(2)},
                        value.attributes());
    }
    if (value.attributes().narrowed) return {};
    if (undoes_narrowing(value.node())) {
      const std::optional<Tensor> halves = ops::fold(value.operand(0).node());
      if (!halves) return {};
      return ops::constant(value.graph(), converted(*halves, DType::f32), value.type().device);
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
