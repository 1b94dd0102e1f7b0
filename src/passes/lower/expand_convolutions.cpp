#include "passes/lower/expand_convolutions.h"

#include "ir/rewrite.h"
#include "ops/expand.h"

namespace supple {

Graph expand_convolutions(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    return value.op() == Op::conv ? ops::expand(value.node())[0] : Value();
  });
}

}  // namespace supple
