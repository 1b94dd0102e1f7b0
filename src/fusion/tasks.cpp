#include "fusion/tasks.h"

#include <algorithm>

#include "fusion/reshape_loops.h"

namespace supple {
namespace {

/// The node's leading axes, and then these two.
Shape batched(const Node& node, Expr rows, Expr columns) {
  Shape shape = node.types[0].shape;
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

StridedView matrices(const Node& node, Value operand, Storage& storage) {
  return storage.view(operand, batched(node, operand.shape().end()[-2], operand.shape().back()));
}

Task library_task(const Node& node, Storage& storage, int64_t panel_width) {
  Task task{node, &node};
  const Values& operands = node.operands;
  if (node.op == Op::matmul) {
    const Value rhs = operands[1];
    task.has_packed_weights = rhs.op() == Op::from_panels && rhs.operand(0).op() == Op::constant &&
                              rhs.operand(0).shape()[2] == panel_width;
    task.operands = {matrices(node, operands[0], storage),
                     task.has_packed_weights
                         ? StridedView{rhs.operand(0), 0, Shape(node.types[0].rank())}
                         : matrices(node, rhs, storage)};
  } else if (node.op == Op::attention) {
    const Shape scores =
        batched(node, operands[0].shape().end()[-2], operands[1].shape().end()[-2]);
    for (const Value operand : std::span(operands).first(3))
      task.operands.push_back(matrices(node, operand, storage));
    for (const Value mask : std::span(operands).subspan(3)) {
      task.operands.push_back(mask ? storage.view(mask, scores) : StridedView());
    }
    task.operands.push_back(matrices(node, node, storage));
  } else {
    for (Value operand : operands) {
      // A reshape keeps the order of elements.
      while (operand.op() == Op::reshape && !storage.is_stored(operand) &&
             operand.operand(0).op() != Op::attention) {
        operand = operand.operand(0);
      }
      storage.store(operand);
      task.operands.push_back({operand});
    }
  }
  return task;
}

/// Whether the kernel can rewrite its buffer `position`, a matmul's result, in place and by blocks.
bool can_follow_in_place(const Dataflow& flow, int position) {
  const Value root = flow.buffers[0];
  const Value product = flow.buffers[position];
  const Expr columns = product.shape().back();
  if (!flow.inner.empty() || root.dtype() != product.dtype() || root.rank() == 0 || columns == 1 ||
      root.shape().back() != columns ||
      element_count(root.shape()) != element_count(product.shape())) {
    return false;
  }
  return std::ranges::all_of(flow.statements, [&](const Statement& statement) {
    const bool reads_product =
        statement.kind == Statement::Kind::load && statement.buffer == position;
    return !reads_product || statement.expr == flow.statements.back().expr;
  });
}

/// Moves each matmul that only one pointwise kernel reads into that kernel's task.
void attach_epilogues(std::vector<Task>& tasks, const Storage& storage) {
  std::unordered_map<Value, int> readers;
  std::unordered_map<Value, Task*> products;
  for (Task& task : tasks) {
    for (const Value value : task.reads()) ++readers[value];
    if (task.result.op() == Op::matmul && !storage.output_holding(task.result))
      products[task.result] = &task;
  }
  for (Task& task : tasks) {
    if (!task.flow) continue;
    Dataflow& flow = *task.flow;
    for (int position = 1; position < std::ssize(flow.buffers) && task.library == nullptr;
         ++position) {
      const auto product = products.find(flow.buffers[position]);
      if (product == products.end() || readers[product->first] > 1 ||
          !can_follow_in_place(flow, position))
        continue;
      Task& matmul = *product->second;
      task.library = std::exchange(matmul.library, nullptr);
      task.operands = std::move(matmul.operands);
      task.has_packed_weights = matmul.has_packed_weights;
      flow.buffers[position] = task.result;
    }
  }
  std::erase_if(tasks, [](const Task& task) { return task.library == nullptr && !task.flow; });
}

}  // namespace

Values Task::reads() const {
  Values values = flow ? flow->buffers : Values();
  for (const StridedView& operand : operands) values.push_back(operand.base);
  std::erase_if(values, [&](Value value) { return !value || value == result; });
  return values;
}

std::vector<Task> make_tasks(const Graph& graph, Storage& storage, int64_t panel_width) {
  std::vector<Task> tasks;
  for (const Node& node : graph.nodes()) {
    if (has_trait(node.op, trait::library))
      tasks.push_back(library_task(node, storage, panel_width));
  }
  const std::unordered_map<Value, Group> groups = partition(graph, storage);
  for (const Node& node : graph.nodes()) {
    const auto group = groups.find(node);
    if (group != groups.end())
      tasks.push_back({.result = node, .flow = lower_group(group->second, storage)});
  }
  std::ranges::sort(tasks, {}, [](const Task& task) { return task.result.node().position; });
  attach_epilogues(tasks, storage);
  for (Task& task : tasks) {
    if (!task.flow) continue;
    const bool is_epilogue = task.library != nullptr;
    if (!is_epilogue) split_variables(*task.flow);
    merge_variables(*task.flow, is_epilogue);
  }
  return tasks;
}

}  // namespace supple
