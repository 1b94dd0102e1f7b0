#include "passes/weights/widen_products.h"

#include "ir/rewrite.h"
#include "ops/math.h"

namespace supple {

Graph widen_products(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() != Op::matmul || !is_half(value.dtype()) ||
        constant_of(value.operand(1)) == nullptr)
      return {};
    const Value lhs = ops::widen(value.operand(0));
    return ops::cast(ops::matmul(lhs, ops::widen(value.operand(1))), value.dtype());
  });
}

}  // namespace supple
