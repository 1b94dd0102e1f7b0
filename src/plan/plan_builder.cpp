#include "plan/plan_builder.h"

#include <algorithm>

#include "plan/signature.h"
#include "ir/constant.h"

namespace supple {
namespace {

AxisOptions::Combine combine_of(Op combiner) {
  using Combine = AxisOptions::Combine;
  switch (combiner) {
    case Op::add: return Combine::add;
    case Op::mul: return Combine::multiply;
    case Op::min: return Combine::min;
    case Op::max: return Combine::max;
    default: return Combine::replace;
  }
}

}  // namespace

PlanBuilder::PlanBuilder(const Graph& graph, Target target) : graph_(graph), storage_(graph) {
  plan().target = target;
}

Blueprint PlanBuilder::build() {
  plan_signature(graph_, plan());
  const std::vector<Task> tasks = make_tasks(graph_, storage_, plan().target);
  for (const Task& task : tasks) std::ranges::copy(task.reads(), std::inserter(read_, read_.end()));
  for (const Chain& chain : chains_of(tasks)) {
    scratch_bytes_ = 0;
    Step step{.rows = chain.rows ? std::optional(slot(*chain.rows)) : std::nullopt,
              .is_banded = chain.is_banded};
    for (const Task& task : chain.tasks) add_parts(task, step.parts);
    step.scratch_bytes = slot(scratch_bytes_);
    if (chain.tasks[0].result.op() != Op::size)
      blueprint_.notes.push_back(note_step(plan().steps.size(), chain, storage_));
    plan().steps.push_back(std::move(step));
  }
  // An output with no pieces has no task.
  for (const Node& node : graph_.nodes()) {
    if (storage_.output_holding(node)) buffer(node);
  }
  plan().arena = plan_arena(blueprint_.lifetimes);
  return std::move(blueprint_);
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
    blueprint_.lifetimes[found.position].last_step = plan().steps.size();
  return entry->second;
}

Buffer PlanBuilder::new_buffer(Value value, BufferId id) {
  const Expr bytes = element_count(value.shape()) * size_of(value.dtype());
  if (value.op() == Op::input) {
    const auto input = std::ranges::find(graph_.inputs(), value, &Input::value);
    return {Buffer::Home::input, static_cast<size_t>(input - graph_.inputs().begin()), slot(bytes)};
  }
  if (const Tensor* tensor = constant_of(value)) {
    SUPPLE_ASSERT(tensor->is_dense());
    plan().constants.push_back(*tensor);
    return {Buffer::Home::constant, plan().constants.size() - 1, slot(bytes)};
  }
  if (const auto output = storage_.output_holding(value))
    return {Buffer::Home::output, *output, slot(bytes)};
  return arena_buffer(id, bytes);
}

Buffer PlanBuilder::arena_buffer(BufferId id, Expr bytes) {
  blueprint_.lifetimes.push_back({id, plan().steps.size(), plan().steps.size(), bytes});
  return {Buffer::Home::arena, blueprint_.lifetimes.size() - 1, slot(bytes)};
}

Strided PlanBuilder::strided(const StridedView& view) {
  return {buffer(view.base), slot(view.offset), slots(view.strides)};
}

std::optional<Strided> PlanBuilder::optional_strided(const StridedView& view) {
  return view.base ? std::optional(strided(view)) : std::nullopt;
}

void PlanBuilder::add_parts(const Task& task, std::vector<Part>& parts) {
  if (task.library == nullptr && task.result.op() != Op::size) {
    SUPPLE_ASSERT(task.flow);
    return add_alternatives(*task.flow, parts);
  }
  const Slot count = slot(element_count(task.result.shape()));
  if (task.result.op() == Op::size) {
    parts.push_back({SizeWork{slot(task.result.attributes().size), buffer(task.result),
                              read_.contains(task.result)},
                     count});
  } else if (task.library->op == Op::matmul || task.library->op == Op::dense) {
    parts.push_back({matmul_work(task), count});
  } else if (task.library->op == Op::convolve) {
    parts.push_back({convolution_work(task), count});
  } else if (task.library->op == Op::attention) {
    parts.push_back({attention_work(task), count});
  } else {
    // Positions along an empty axis are all out of range, which a scatter must report.
    const Value last = task.library->operands[has_trait(task.library->op, trait::scatters) ? 1 : 0];
    const Expr given = task.library->op == Op::argsort ? 0 : element_count(last.shape());
    parts.push_back({axis_work(task), slot(element_count(task.result.shape()) + given)});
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
      kernel_numbers_.try_emplace(to_string(kernel), blueprint_.kernels.size());
  if (is_new) blueprint_.kernels.push_back(std::move(kernel));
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

MatmulWork PlanBuilder::matmul_work(const Task& task) {
  Shape rows = task.library->types[0].shape;
  const Expr columns = rows.back();
  rows.pop_back();
  StridedView lhs = task.operands[0];
  StridedView rhs = task.operands[1];
  // With one right operand for the whole batch, evenly spaced rows make one tall matrix.
  const bool is_shared =
      std::all_of(rhs.strides.begin(), rhs.strides.end() - 2, [](Expr s) { return s == 0; });
  if (const std::optional<Expr> stride = merged_stride(rows, lhs.strides); stride && is_shared) {
    rows = {element_count(rows)};
    lhs.strides = {*stride, lhs.strides.back()};
    rhs.strides.erase(rhs.strides.begin(), rhs.strides.end() - 2);
  }
  MatmulWork work{.batch = slots(std::span(rows).first(rows.size() - 1)),
                  .rows = slot(rows.back()),
                  .columns = slot(columns),
                  .depth = slot(task.library->operands[0].shape().back()),
                  .lhs = strided(lhs),
                  .rhs = strided(rhs),
                  .rhs_is_packed = task.has_packed_weights,
                  .result = buffer(task.result)};
  complete(work, task);
  return work;
}

ConvolutionWork PlanBuilder::convolution_work(const Task& task) {
  const Node& node = *task.library;
  const Attributes& at = node.attributes;
  const Shape& input = node.operands[0].shape();
  const Shape& output = node.types[0].shape;
  ConvolutionWork work{.images = slot(input[0]),
                       .channels = slot(input.back()),
                       .filter_count = slot(output.back()),
                       .groups = at.groups,
                       .x = strided(task.operands[0]),
                       .filters = strided(task.operands[1]),
                       .is_packed = task.has_packed_weights,
                       .is_depthwise = is_depthwise(node),
                       .low = static_cast<float>(at.low),
                       .high = static_cast<float>(at.high),
                       .result = buffer(task.result)};
  for (size_t i = 0; i < at.shape.size(); ++i) {
    work.axes.push_back({slot(input[1 + i]), slot(output[1 + i]), slot(at.shape[i]),
                         slot(at.strides[i]), slot(at.dilations[i]), slot(at.pads[i])});
  }
  complete(work, task);
  return work;
}

AttentionWork PlanBuilder::attention_work(const Task& task) {
  const Shape& shape = task.result.shape();
  const Shape& keys = task.library->operands[1].shape();
  const Attributes& at = task.library->attributes;
  AttentionWork work{.batch = slots(std::span(shape).first(shape.size() - 2)),
                     .queries = slot(shape.end()[-2]),
                     .keys = slot(keys.end()[-2]),
                     .depth = slot(keys.back()),
                     .width = slot(shape.back()),
                     .q = strided(task.operands[0]),
                     .k = strided(task.operands[1]),
                     .v = strided(task.operands[2]),
                     .bias = optional_strided(task.operands[3]),
                     .keep = optional_strided(task.operands[4]),
                     .result = strided(task.operands[5]),
                     .options = {static_cast<float>(at.scale), static_cast<float>(at.fill),
                                 at.zero_masked, at.zero_nan}};
  complete(work, task);
  return work;
}

AxisWork PlanBuilder::axis_work(const Task& task) {
  const Node& node = *task.library;
  const Attributes& at = node.attributes;
  const std::span<const Expr> shape = node.operands[0].shape();
  AxisWork work{
      .options = {.dtype = node.operands[0].dtype(), .descending = at.descending, .wrap = at.wrap},
      .outer = slot(element_count(shape.first(at.axis))),
      .length = slot(shape[at.axis]),
      .inner = slot(element_count(shape.subspan(at.axis + 1))),
      .count = slot(at.size),
      .source = buffer(task.operands[0].base),
      .result = buffer(task.result),
      .place = place_of(node)};
  if (node.op == Op::argsort) {
    work.options.kind = AxisOptions::Kind::sort;
  } else {
    work.options.combine = combine_of(combiner_of(node.op));
  }
  if (has_trait(node.op, trait::scatters)) {
    work.options.kind = AxisOptions::Kind::scatter;
    work.updates = buffer(task.operands[1].base);
    work.positions = buffer(task.operands[2].base);
    work.count = slot(node.operands[2].shape()[0]);
  }
  complete(work, task);
  return work;
}

}  // namespace supple
