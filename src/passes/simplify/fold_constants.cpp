#include "passes/simplify/fold_constants.h"

#include "base/files.h"
#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/known_values.h"

namespace supple {

Graph fold_constants(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (constant_of(value) != nullptr || value.op() == Op::from_panels) return {};
    std::optional<Tensor> folded = ops::fold(value.node());
    if (!folded) return {};
    for (const Value operand : value.node().operands) {
      if (const Tensor* source = constant_of(operand)) release_mapped_pages(*source);
    }
    if (value.type().is_scalar()) return value.graph().add(Op::literal, {}, {.value = folded});
    return ops::constant(value.graph(), std::move(*folded), value.type().device);
  });
}

}  // namespace supple
