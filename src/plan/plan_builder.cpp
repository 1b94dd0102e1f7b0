#include "plan/plan_builder.h"

#include <algorithm>

#include "ir/constant.h"
#include "plan/signature.h"

namespace supple {

PlanBuilder::PlanBuilder(const Graph& graph, Target target)
    : graph_(graph), storage_(graph, !target.is_gpu()) {
  plan().target = target;
}

PlanDraft PlanBuilder::build() {
  plan_signature(graph_, plan());
  const std::vector<Task> tasks = make_tasks(
      graph_, storage_, plan().target.is_gpu() ? std::nullopt : std::optional(plan().target.isa));
  for (const Task& task : tasks) std::ranges::copy(task.reads(), std::inserter(read_, read_.end()));
  for (const Chain& chain : chains_of(tasks)) {
    scratch_bytes_ = 0;
    Step step{.rows = chain.rows ? std::optional(slot(*chain.rows)) : std::nullopt,
              .is_banded = chain.is_banded};
    for (const Task& task : chain.tasks) add_parts(task, step.parts);
    step.scratch_bytes = slot(scratch_bytes_);
    if (chain.tasks[0].result.op() != Op::size)
      draft_.notes.push_back(note_step(plan().steps.size(), chain, storage_));
    plan().steps.push_back(std::move(step));
  }
  // An output with no pieces has no task.
  for (const Node& node : graph_.nodes()) {
    if (storage_.output_holding(node)) buffer(node);
  }
  add_growths();
  plan().arena = plan_arena(draft_.lifetimes);
  return std::move(draft_);
}

void PlanBuilder::add_growths() {
  for (size_t output = 0; output < graph_.outputs().size(); ++output) {
    const Value value = graph_.outputs()[output].value;
    if (const std::optional<Expr> capacity = storage_.capacity(value)) {
      plan().growths.push_back({position_of_input(value.operand(0)), output,
                                static_cast<size_t>(value.attributes().axis), slot(*capacity)});
    }
  }
}

size_t PlanBuilder::position_of_input(Value value) const {
  return std::ranges::find(graph_.inputs(), value, &Input::value) - graph_.inputs().begin();
}

std::vector<Slot> PlanBuilder::slots(std::span<const Expr> sizes) {
  std::vector<Slot> result;
  for (const Expr size : sizes) result.push_back(slot(size));
  return result;
}

BufferId PlanBuilder::buffer(Value value) {
  const auto [entry, is_new] = buffers_.try_emplace(value, plan().buffers.size());
  if (is_new) plan().buffers.push_back(new_buffer(value, entry->second));
  const Buffer& found = plan().buffers[entry->second];
  if (found.home == Buffer::Home::arena)
    draft_.lifetimes[found.position].last_step = plan().steps.size();
  return entry->second;
}

Buffer PlanBuilder::new_buffer(Value value, BufferId id) {
  const Expr bytes = element_count(value.shape()) * size_of(value.dtype());
  if (value.op() == Op::input) return {Buffer::Home::input, position_of_input(value), slot(bytes)};
  if (const Tensor* tensor = constant_of(value)) {
    SUPPLE_ASSERT(tensor->is_dense());
    plan().constants.push_back(*tensor);
    return {Buffer::Home::constant, plan().constants.size() - 1, slot(bytes)};
  }
  if (const auto output = storage_.output_holding(value))
    return {Buffer::Home::output, *output, slot(bytes)};
  return arena_buffer(id, transient_.contains(value) ? 0 : bytes);
}

Buffer PlanBuilder::arena_buffer(BufferId id, Expr bytes) {
  draft_.lifetimes.push_back({id, plan().steps.size(), plan().steps.size(), bytes});
  return {Buffer::Home::arena, draft_.lifetimes.size() - 1, slot(bytes)};
}

Operand PlanBuilder::operand(const library::StridedView& view) {
  return {buffer(view.base), view.base.dtype(),   slot(view.offset),
          slots(view.shape), slots(view.strides), view.format};
}

void PlanBuilder::add_parts(const Task& task, std::vector<Part>& parts) {
  if (task.library != nullptr) {
    const Expr extent = task.call.extent.value_or(element_count(task.result.shape()));
    parts.push_back({library_call(task), slot(extent)});
  } else if (task.result.op() == Op::size) {
    parts.push_back({SizeWork{slot(task.result.attributes().size), buffer(task.result),
                              read_.contains(task.result)},
                     slot(1)});
  } else {
    add_alternatives(task.flow.value(), parts);
  }
}

void PlanBuilder::add_alternatives(const Dataflow& flow, std::vector<Part>& parts) {
  std::optional<BufferId> partials;
  for (const Alternative& alternative : alternatives_for(flow, plan().target)) {
    if (alternative.is_half && !partials) {
      partials = plan().buffers.size();
      plan().buffers.push_back(arena_buffer(*partials, alternative.partial_bytes));
    }
    add_kernels(alternative, partials.value_or(0), parts);
  }
}

size_t PlanBuilder::number_of(Kernel kernel) {
  const auto [entry, is_new] =
      kernel_numbers_.try_emplace(to_string(kernel), draft_.kernels.size());
  if (is_new) draft_.kernels.push_back(std::move(kernel));
  return entry->second;
}

KernelWork PlanBuilder::kernel_work(const Dataflow& flow, Kernel kernel, BufferId partials) {
  KernelWork call{.sizes = slots(kernel.sizes),
                  .rows = slot(kernel.rows),
                  .columns = slot(kernel.columns),
                  .cell_work = slot(kernel.cell_work),
                  .arguments = plan().argument_count,
                  .has_rows = !kernel.row_variables.empty(),
                  .is_tiled = flow.is_tiled,
                  .grid = kernel.grid.value_or(Grid())};
  plan().argument_count += std::max(flow.buffers.size(), kernel.sizes.size());
  for (const Value value : flow.buffers) call.buffers.push_back(value ? buffer(value) : partials);
  for (const auto& [place, limit] : flow.failures) {
    call.failures.push_back({place, limit ? std::optional(slot(*limit)) : std::nullopt});
  }
  call.code = number_of(std::move(kernel));
  return call;
}

LibraryCall PlanBuilder::library_call(const Task& task) {
  const library::CallDraft& draft = task.call;
  if (task.is_transient) transient_.insert(draft.result.base);
  LibraryCall call{&find_library_kernel(draft.kernel)};
  Arguments& arguments = call.arguments;
  for (const library::StridedView& view : draft.operands)
    arguments.operands.push_back(view.base ? std::optional(operand(view)) : std::nullopt);
  arguments.result = operand(draft.result);
  arguments.is_transient = task.is_transient;
  arguments.sizes = slots(draft.sizes);
  arguments.attributes = draft.attributes;
  if (draft.index_limit) arguments.failure = {place_of(*task.library), slot(*draft.index_limit)};
  complete(call, task);
  return call;
}

}  // namespace supple
