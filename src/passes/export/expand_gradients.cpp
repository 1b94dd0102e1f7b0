#include "passes/export/expand_gradients.h"

#include "ir/rewrite.h"
#include "ops/gradients.h"

namespace supple {

Graph expand_gradients(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return ops::gradients_by_products(value); });
}

}  // namespace supple
