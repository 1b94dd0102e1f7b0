#include "passes/gpu/transpose_filters.h"

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {

Graph transpose_filters(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    const Tensor* filters = value.op() == Op::convolve ? constant_of(value.operand(1)) : nullptr;
    if (filters == nullptr) return {};
    const Dims& shape = filters->shape();
    const Tensor panels =
        filters->view({shape[1], shape[0], 1}, {filters->strides()[1], filters->strides()[0], 1})
            .clone();
    Values operands = value.node().operands;
    operands[1] =
        ops::apply(Op::from_panels, {ops::constant(value.graph(), panels, value.type().device)},
                   {.size = shape[1]});
    return ops::apply(Op::convolve, std::move(operands), value.attributes());
  });
}

}  // namespace supple
