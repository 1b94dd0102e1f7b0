#include "plan/planner.h"

#include "plan/plan_builder.h"

namespace supple {

PlanDraft plan_graph(const Graph& graph, Target target) {
  for (const Node& node : graph.nodes()) {
    SUPPLE_ASSERT(node.regions.empty() && !has_trait(node.op, trait::effect));
    for (const Type& type : node.types) {
      if (type.is_list())
        fail("{}: a list cannot be a program's output yet: {}", place_of(node), type);
      if (type.device.is_gpu() && !target.is_gpu())
        fail("{}: {} is on a GPU, and the program is for the CPU", place_of(node), type);
    }
  }
  return target.is_gpu() ? plan_for_gpu(graph, target) : plan_for_cpu(graph, target);
}

}  // namespace supple
