#include "passes/lower/expand_composites.h"

#include "ir/rewrite.h"
#include "ops/expand.h"

namespace supple {

Graph expand_composites(const Graph& graph) {
  return rewrite(graph, [](const Node& node) {
    return has_trait(node.op, trait::composite) ? std::optional(ops::expand(node)) : std::nullopt;
  });
}

}  // namespace supple
