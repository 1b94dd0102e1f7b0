#include "fusion/tasks.h"

#include <algorithm>

#include "base/interrupt.h"
#include "fusion/merge_tasks.h"
#include "fusion/reshape_loops.h"

namespace supple {
namespace {

Task library_task(const Node& node, Storage& storage, std::optional<Isa> isa) {
  const library::Descriptor* descriptor = library::descriptor_of(node.op);
  SUPPLE_ASSERT(descriptor != nullptr);
  if (isa) return {node, &node, descriptor->on_cpu(node, storage, *isa)};
  if (descriptor->on_gpu == nullptr) fail("{}: it has no kernel for a GPU", place_of(node));
  return {node, &node, descriptor->on_gpu(node, storage)};
}

}  // namespace

Values Task::reads() const {
  Values values = flow ? flow->touched_by(Statement::Kind::load) : Values();
  for (const library::StridedView& operand : call.operands) values.push_back(operand.base);
  std::erase_if(values, [&](Value value) { return !value || value == call.result.base; });
  return values;
}

Values Task::writes() const {
  return flow ? flow->touched_by(Statement::Kind::store) : Values{result};
}

std::vector<Task> make_tasks(const Graph& graph, Storage& storage, std::optional<Isa> isa) {
  std::vector<Task> tasks;
  for (const Node& node : graph.nodes()) {
    if (has_trait(node.op, trait::library)) tasks.push_back(library_task(node, storage, isa));
  }
  int64_t next_variable = first_late_variable;
  for (const Group& group : partition(graph, storage)) {
    check_interrupt();
    Dataflow flow = lower_group(group, storage, next_variable);
    next_variable = flow.next_variable;
    tasks.push_back({.result = group.root, .flow = std::move(flow)});
  }
  std::ranges::stable_sort(tasks, {}, [](const Task& task) { return task.result.node().position; });
  attach_epilogues(tasks, storage);
  merge_kernels(tasks, storage);
  for (Task& task : tasks) {
    if (!task.flow) continue;
    const bool is_epilogue = task.library != nullptr;
    if (!is_epilogue) split_variables(*task.flow);
    merge_variables(*task.flow, is_epilogue);
    if (!is_epilogue) tile_transposes(*task.flow);
  }
  return tasks;
}

}  // namespace supple
