#include "passes/weights/pack_weights.h"

#include <unordered_map>

#include "base/files.h"
#include "base/memory.h"
#include "base/panels.h"
#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

const Tensor* weight_of(const Node& node) {
  const bool multiplies =
      node.op == Op::matmul || (node.op == Op::convolve && node.attributes.groups == 1);
  if (!multiplies || node.types[0].dtype != DType::f32) return nullptr;
  const Tensor* weight = constant_of(node.operands[1]);
  return weight != nullptr && weight->rank() == 2 ? weight : nullptr;
}

Tensor panels_at(const void* address, const Tensor& weight, int64_t width,
                 std::shared_ptr<const void> owner = {}) {
  return Tensor::borrow(DType::f32, panel_shape(weight.shape(), width), address, std::move(owner));
}

}  // namespace

Graph pack_weights(const Graph& graph, int64_t panel_width) {
  std::unordered_map<Value, int64_t> offsets;
  int64_t bytes = 0;
  for (const Node& node : graph.nodes()) {
    const Tensor* weight = weight_of(node);
    if (weight != nullptr && offsets.emplace(node.operands[1], bytes).second) {
      bytes = checked_add(bytes, panels_at(nullptr, *weight, panel_width).byte_count());
    }
  }
  const std::shared_ptr<std::byte> block = allocate_pages(bytes);

  std::unordered_map<Value, Value> packed;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& product =
        copier.copy(node, [&](const Graph& region) { return pack_weights(region, panel_width); });
    const Tensor* weight = weight_of(node);
    if (weight == nullptr) continue;
    Value& matrix = packed[node.operands[1]];
    if (!matrix) {
      const std::byte* address = block.get() + offsets.at(node.operands[1]);
      const Tensor panels = panels_at(address, *weight, panel_width, block);
      pack_panels(*weight, panels);
      release_mapped_pages(*weight);
      const Value stored = ops::constant(copier.graph(), panels, node.types[0].device);
      matrix = ops::apply(Op::from_panels, {stored}, {.size = weight->shape()[1]});
    }
    Values operands = product.operands;
    operands[1] = matrix;
    copier.assign(node, {ops::apply(node.op, std::move(operands), product.attributes)});
  }
  return copier.finish();
}

Graph unpack_weights(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() == Op::convolve && value.operand(3)) {
      return ops::apply(Op::convolve, {value.operand(0), value.operand(1), value.operand(2)},
                        value.attributes());
    }
    const Tensor* panels = value.op() == Op::from_panels ? constant_of(value.operand(0)) : nullptr;
    if (panels == nullptr || !value.attributes().size.is_constant()) return {};
    return ops::constant(value.graph(), unpack_panels(*panels, value.attributes().size.constant()),
                         value.type().device);
  });
}

}  // namespace supple
