#include "plan/step_note.h"

#include <algorithm>

#include "plan/chains.h"

namespace supple {

StepNote note_step(size_t step, const Chain& chain, const Storage& storage) {
  const Task& last = chain.tasks.back();
  StepNote note{step, "pointwise", last.result};
  std::vector<const Node*>& nodes = note.nodes;
  const auto is_written = [&](Value value) {
    return std::ranges::count(note.writes, value, &StepNote::Write::value) > 0;
  };
  for (const Task& task : chain.tasks) {
    if (task.flow && !task.flow->inner.empty()) note.kind = "reduction";
    if (task.flow) nodes.insert(nodes.end(), task.flow->nodes.begin(), task.flow->nodes.end());
    if (task.library != nullptr) nodes.push_back(task.library);
    for (const Value value : task.writes()) {
      if (!is_written(value)) note.writes.push_back({value, storage.reason(value)});
    }
    for (const Value value : task.reads()) {
      if (!is_written(value) && std::ranges::count(note.reads, value) == 0)
        note.reads.push_back(value);
    }
  }
  if (last.library != nullptr) note.kind = to_string(last.library->op);
  if (chain.tasks[0].result != last.result) note.kind = "chain";
  put_in_order(nodes);
  return note;
}

const Node& leading_node(const StepNote& note) {
  for (const Node* node : note.nodes | std::views::reverse) {
    if (has_trait(node->op, trait::library)) return *node;
  }
  return note.result.node();
}

std::string op_tally(const StepNote& note) {
  std::vector<Op> distinct;
  for (const Node* node : note.nodes) {
    if (std::ranges::count(distinct, node->op) == 0) distinct.push_back(node->op);
  }
  return join(distinct, ", ", [&](Op op) {
    const auto count = std::ranges::count(note.nodes, op, &Node::op);
    return count == 1 ? std::string(to_string(op)) : strformat("{} x{}", op, count);
  });
}

}  // namespace supple
