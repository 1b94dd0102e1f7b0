#include "passes/simplify/fold_constants.h"

#include <algorithm>

#include "base/files.h"
#include "ir/constant.h"
#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/known_values.h"

namespace supple {
namespace {

/// Widening more elements than this ahead of time would be a second, larger copy of a weight.
constexpr int64_t max_widened_elements = 1024;

bool widens_weight(Value value) {
  const Tensor* weight = is_widening(value) ? stored_weight(value) : nullptr;
  return weight != nullptr && weight->rank() > 1 && weight->element_count() > max_widened_elements;
}

/// Whether the value is a large matrix of 8-bit or 16-bit codes in a wider dtype.
bool widens_codes(Value value) {
  const Tensor* codes = value.op() == Op::cast ? constant_of(value.operand(0)) : nullptr;
  return codes != nullptr && is_integer(codes->dtype()) && size_of(codes->dtype()) <= 2 &&
         size_of(value.dtype()) > size_of(codes->dtype()) && codes->rank() > 1 &&
         codes->element_count() > max_widened_elements;
}

/// The op on the 16-bit weights themselves, if it only picks or arranges their elements.
Value on_narrow_weights(const Node& node) {
  if (!has_trait(node.op, trait::view) && node.op != Op::gather && node.op != Op::cat) return {};
  Values operands = node.operands;
  for (Value& weight : std::span(operands).first(node.op == Op::cat ? operands.size() : 1)) {
    if (!is_widening(weight) || weight.operand(0).dtype() != node.operands[0].operand(0).dtype())
      return {};
    weight = weight.operand(0);
  }
  const Value source = behind_views(operands[0]);
  return constant_of(source) != nullptr ? ops::apply(node.op, operands, node.attributes) : Value();
}

Value folded_value(Value value) {
  if (constant_of(value) != nullptr || value.op() == Op::from_panels || widens_weight(value) ||
      widens_codes(value))
    return {};
  const Node& node = value.node();
  if (const Value narrow = on_narrow_weights(node)) {
    const Value known = folded_value(narrow);
    const Value wide = ops::cast(known ? known : narrow, DType::f32);
    const Value small = folded_value(wide);
    return small ? small : wide;
  }
  const bool reads_weight =
      !has_trait(node.op, trait::library) && std::ranges::any_of(node.operands, widens_weight);
  std::optional<Tensor> folded = ops::fold(node, reads_weight ? 1 : 0);
  if (!folded) return {};
  for (const Value operand : node.operands) {
    if (const Tensor* source = stored_weight(operand)) release_mapped_pages(*source);
  }
  if (value.type().is_scalar()) return value.graph().add(Op::literal, {}, {.value = folded});
  return ops::constant(value.graph(), std::move(*folded), value.type().device);
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return folded_value(value); });
}

}  // namespace supple
