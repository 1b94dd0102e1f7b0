#include "fusion/merge_tasks.h"

#include <algorithm>
#include <utility>

#include "fusion/merge_flows.h"
#include "fusion/reads.h"

namespace supple {
namespace {

/// Moving a kernel further than this many tasks would keep its buffers alive for too long.
constexpr int64_t max_distance = 32;

bool is_gone(const Task& task) { return task.library == nullptr && !task.flow; }

bool is_kernel(const Task& task) {
  return task.library == nullptr && task.flow && task.result.op() != Op::size;
}

/// What keeps the task's kernel from taking its buffer `position`, a product, a block at a time.
std::optional<Boundary> obstacle_to_epilogue(const Task& task, int position) {
  const Dataflow& flow = *task.flow;
  const Value root = flow.buffers[0];
  const Value product = flow.buffers[position];
  const Expr columns = product.shape().back();
  if (task.library != nullptr) return Boundary::reader_is_taken;
  if (!flow.inner.empty()) return Boundary::reader_reduces;
  if (flow.buffers.size() > max_epilogue_buffers) return Boundary::reader_is_large;
  const auto stays_in_place = [&](const Statement& statement) {
    const bool reads_product =
        statement.kind == Statement::Kind::load && statement.buffer == position;
    return !reads_product || statement.expr == flow.statements.back().expr;
  };
  if (is_joined(root) || root.rank() == 0 || columns == 1 || root.shape().back() != columns ||
      element_count(root.shape()) != element_count(product.shape()) ||
      !std::ranges::all_of(flow.statements, stays_in_place)) {
    return Boundary::reader_rearranges;
  }
  return std::nullopt;
}

/// Makes the kernel of `task`, which reads `product` as its buffer `position`, that one's epilogue.
void attach(Task& product, Task& task, int position) {
  Dataflow& flow = *task.flow;
  task.library = std::exchange(product.library, nullptr);
  task.call = std::move(product.call);
  library::StridedView& result = task.call.result;
  task.is_transient = task.result.dtype() != result.base.dtype();
  if (!task.is_transient) {
    flow.buffers[position] = result.base = task.result;
    return;
  }
  const Expr stride = result.strides.end()[-2] = shortened(*task.call.transient_stride);
  const Expr row = position_of(std::span(flow.outer).first(flow.outer.size() - 1));
  for (Statement& statement : flow.statements) {
    if (statement.kind == Statement::Kind::load && statement.buffer == position)
      statement.expr = row * stride + flow.outer.back();
  }
}

/// Whether the kernel `second` could be computed with each block of the epilogue of `first`.
bool suits_epilogue(const Task& first, const Task& second) {
  return first.library != nullptr && first.flow && second.flow->inner.empty() &&
         !is_joined(second.result) && second.result.shape() == first.result.shape() &&
         first.flow->buffers.size() + second.flow->buffers.size() <= max_epilogue_buffers;
}

bool intersect(const Values& a, const Values& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

class KernelMerger {
 public:
  KernelMerger(std::vector<Task>& tasks, const Storage& storage)
      : tasks_(tasks), storage_(storage) {
    for (const Task& task : tasks) {
      uses_.push_back({task.reads(), task.writes()});
      for (const Value value : uses_.back().reads) ++readers_[value];
    }
  }

  void merge_with_earlier(int64_t second) {
    if (!is_kernel(tasks_[second])) return;
    bool can_rise = true;
    Values read_between;
    for (int64_t first = second - 1; first >= std::max<int64_t>(second - max_distance, 0);
         --first) {
      const Uses& uses = uses_[first];
      const bool can_sink = !intersect(uses.writes, read_between);
      if (is_kernel(tasks_[first]) && (can_rise || can_sink) && merge(first, second, can_sink)) {
        // What it has become may suit another.
        return merge_with_earlier(can_sink ? second : first);
      }
      if (can_rise && suits_epilogue(tasks_[first], tasks_[second]) && merge(first, second, false))
        return;
      can_rise = can_rise && !intersect(uses.writes, uses_[second].reads);
      read_between.insert(read_between.end(), uses.reads.begin(), uses.reads.end());
    }
  }

 private:
  struct Uses {
    Values reads;
    Values writes;
  };

  bool merge(int64_t first, int64_t second, bool sinks) {
    const Dataflow& earlier = *tasks_[first].flow;
    if (tasks_[second].flow->outer.size() > earlier.outer.size() && !earlier.inner.empty() &&
        std::ranges::any_of(earlier.nodes, [](const Node* node) { return finds_range(*node); }))
      return false;
    const Dataflow& later = *tasks_[second].flow;
    if ((!later.inner.empty() || later.outer.size() > earlier.outer.size()) &&
        intersect(uses_[first].writes, uses_[second].reads) &&
        std::ranges::any_of(earlier.nodes,
                            [](const Node* node) { return reduces_tall_columns(*node); }))
      return false;
    std::optional<Dataflow> flow = merge_flows(*tasks_[first].flow, *tasks_[second].flow);
    if (!flow) return false;
    for (const int64_t old : {first, second}) {
      for (const Value value : std::exchange(uses_[old], {}).reads) --readers_[value];
      tasks_[old].flow.reset();
    }
    for (Statement& statement : flow->statements) {
      if (statement.kind != Statement::Kind::store) continue;
      const Value value = flow->buffers[statement.buffer];
      // As a constant that nothing uses, it is pruned.
      if (readers_[value] == 0 && !storage_.output_holding(value))
        statement = {.result = statement.result};
    }
    flow->prune();
    const int64_t kept = sinks ? second : first;
    if (tasks_[kept].library == nullptr) tasks_[kept].result = tasks_[second].result;
    tasks_[kept].flow = std::move(flow);
    uses_[kept] = {tasks_[kept].reads(), tasks_[kept].writes()};
    for (const Value value : uses_[kept].reads) ++readers_[value];
    return true;
  }

  std::vector<Task>& tasks_;
  const Storage& storage_;
  std::vector<Uses> uses_;  ///< By task.
  std::unordered_map<Value, int> readers_;
};

}  // namespace

void attach_epilogues(std::vector<Task>& tasks, Storage& storage) {
  std::unordered_map<Value, int> readers;
  std::unordered_map<Value, Task*> products;
  for (Task& task : tasks) {
    for (const Value value : task.reads()) ++readers[value];
    if (task.call.transient_stride && !storage.output_holding(task.result)) {
      products[task.result] = &task;
      // This stands if no generated kernel turns out to read it.
      storage.set_reason(task.result, Boundary::library_operand);
    }
  }
  for (Task& task : tasks) {
    if (!task.flow) continue;
    Dataflow& flow = *task.flow;
    for (int position = 1; position < std::ssize(flow.buffers); ++position) {
      const auto product = products.find(flow.buffers[position]);
      if (product == products.end()) continue;
      if (const auto obstacle = readers[product->first] > 1
                                    ? Boundary::shared_product
                                    : obstacle_to_epilogue(task, position)) {
        storage.set_reason(product->first, *obstacle);
        continue;
      }
      attach(*product->second, task, position);
    }
  }
  std::erase_if(tasks, is_gone);
}

void merge_kernels(std::vector<Task>& tasks, const Storage& storage) {
  KernelMerger merger(tasks, storage);
  for (int64_t task = 0; task < std::ssize(tasks); ++task) merger.merge_with_earlier(task);
  std::erase_if(tasks, is_gone);
}

}  // namespace supple
