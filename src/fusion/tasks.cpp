#include "fusion/tasks.h"

#include <algorithm>

#include "base/interrupt.h"
#include "fusion/merge_tasks.h"
#include "fusion/reshape_loops.h"
#include "kernels/matrices.h"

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

bool is_packed(Value matrix, int64_t panel_width) {
  return matrix.op() == Op::from_panels && matrix.operand(0).op() == Op::constant &&
         matrix.operand(0).shape()[2] == panel_width;
}

/// A view whose last axis is contiguous.
StridedView rows_of(Value value, Storage& storage) {
  Value base = value;
  while (!storage.is_stored(base) && has_trait(base.op(), trait::view)) base = base.operand(0);
  if (storage.is_stored(base)) {
    StridedView view = storage.view(value, value.shape());
    if (view.strides.back() == 1 || value.shape().back() == 1) return view;
  }
  storage.store(value, Boundary::library_operand);
  return storage.view(value, value.shape());
}

void add_convolution_operands(Task& task, Storage& storage, int64_t panel_width) {
  const Values& operands = task.library->operands;
  const Value x = operands[0];
  const Value filters = operands[1];
  const bool by_vectors =
      is_depthwise(*task.library) || x.shape().back().range().high >= min_vector_channels;
  task.operands = {by_vectors ? rows_of(x, storage) : storage.view(x, x.shape())};
  task.has_packed_weights = task.library->attributes.groups == 1 && is_packed(filters, panel_width);
  if (task.has_packed_weights) {
    task.operands.push_back({filters.operand(0), 0, Shape(2)});
  } else {
    task.operands.push_back(is_depthwise(*task.library) ? rows_of(filters, storage)
                                                        : storage.view(filters, filters.shape()));
  }
  task.operands.push_back(operands[2] ? rows_of(operands[2], storage) : StridedView());
  const Value points = operands[3];
  const bool is_usable = points && points.op() == Op::constant && points.shape()[3] == panel_width;
  task.operands.push_back({is_usable ? points : Value()});
}

Task library_task(const Node& node, Storage& storage, int64_t panel_width) {
  Task task{node, &node};
  const Values& operands = node.operands;
  if (node.op == Op::matmul) {
    const Value rhs = operands[1];
    task.has_packed_weights = is_packed(rhs, panel_width);
    task.operands = {matrices(node, operands[0], storage),
                     task.has_packed_weights
                         ? StridedView{rhs.operand(0), 0, Shape(node.types[0].rank())}
                         : matrices(node, rhs, storage)};
  } else if (node.op == Op::convolve) {
    add_convolution_operands(task, storage, panel_width);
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
      storage.store(operand, Boundary::library_operand);
      task.operands.push_back({operand});
    }
  }
  return task;
}

/// A matrix for cuBLASLt has one contiguous axis, and one stride for all of its batch.
StridedView gpu_matrices(const Node& node, Value operand, Storage& storage) {
  const Shape shape = batched(node, operand.shape().end()[-2], operand.shape().back());
  const size_t batch = shape.size() - 2;
  const auto suit = [&](const Shape& strides) {
    const auto is_contiguous = [&](size_t axis) { return strides[axis] == 1 || shape[axis] == 1; };
    return (is_contiguous(batch) || is_contiguous(batch + 1)) &&
           merged_stride(std::span(shape).first(batch), strides);
  };
  return storage.view(operand, shape, suit, first_axes(operand.rank()));
}

/// A view that is dense once its axes are put in `order`.
StridedView dense_view(Value value, const Axes& order, Storage& storage) {
  const auto suit = [&](const Shape& strides) {
    Shape sizes;
    Shape steps;
    for (const int64_t axis : order) {
      sizes.push_back(value.shape()[axis]);
      steps.push_back(strides[axis]);
    }
    return merged_stride(sizes, steps) == Expr(1);
  };
  return storage.view(value, value.shape(), suit, order);
}

/// These layouts spare the runtime a copy, which it makes of an operand that has any other.
Task gpu_library_task(const Node& node, Storage& storage) {
  const Values& operands = node.operands;
  if (node.op == Op::matmul || node.op == Op::dense) {
    const bool has_bias = node.op == Op::dense && operands[2];
    return {node,
            &node,
            {gpu_matrices(node, operands[0], storage), gpu_matrices(node, operands[1], storage),
             has_bias ? dense_view(operands[2], {0}, storage) : StridedView()}};
  }
  if (node.op == Op::convolve) {
    return {node,
            &node,
            {dense_view(operands[0], first_axes(operands[0].rank()), storage),
             dense_view(operands[1], {1, 0}, storage)},
            is_packed(operands[1], 1)};
  }
  if (node.op == Op::attention) {
    for (const Value operand : std::span(operands).first(3)) rows_of(operand, storage);
  }
  return library_task(node, storage, 1);
}

}  // namespace

bool is_depthwise(const Node& node) {
  const int64_t groups = node.attributes.groups;
  return node.op == Op::convolve && groups > 1 && node.operands[0].shape().back() == groups &&
         node.types[0].shape.back() == groups;
}

Values Task::reads() const {
  Values values = flow ? flow->touched_by(Statement::Kind::load) : Values();
  for (const StridedView& operand : operands) values.push_back(operand.base);
  std::erase_if(values,
                [&](Value value) { return !value || (library != nullptr && value == result); });
  return values;
}

Values Task::writes() const {
  return flow ? flow->touched_by(Statement::Kind::store) : Values{result};
}

std::vector<Task> make_tasks(const Graph& graph, Storage& storage, Target target) {
  const int64_t panel_width = panel_width_of(target.isa);
  std::vector<Task> tasks;
  for (const Node& node : graph.nodes()) {
    if (has_trait(node.op, trait::library))
      tasks.push_back(target.is_gpu() ? gpu_library_task(node, storage)
                                      : library_task(node, storage, panel_width));
  }
  int64_t next_variable = first_late_variable;
  for (const Group& group : partition(graph, storage)) {
    check_interrupt();
    Dataflow flow = lower_group(group, storage, next_variable);
    next_variable = flow.next_variable;
    tasks.push_back({.result = group.root, .flow = std::move(flow)});
  }
  std::ranges::stable_sort(tasks, {}, [](const Task& task) { return task.result.node().position; });
  if (!target.is_gpu()) attach_epilogues(tasks, storage);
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
