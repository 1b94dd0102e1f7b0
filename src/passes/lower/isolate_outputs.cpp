#include "passes/lower/isolate_outputs.h"

#include <unordered_set>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {

Graph isolate_outputs(const Graph& graph) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::input) copier.copy(node);
  }
  std::unordered_set<Value> taken;
  for (const Output& output : graph.outputs()) {
    Value value = copier[output.value];
    copier.graph().set_origin("output " + quote(output.name));
    if (is_given(value) || !taken.insert(value).second) value = ops::apply(Op::copy, {value});
    copier.graph().add_output(output.name, value);
  }
  return std::move(copier.graph());
}

}  // namespace supple
