#include "fusion/planner.h"

#include <algorithm>

#include "fusion/schedule.h"
#include "fusion/signature.h"
#include "fusion/tasks.h"
#include "ir/constant.h"
#include "runtime/attention.h"
#include "runtime/axis_ops.h"
#include "runtime/matmul.h"

namespace supple {
namespace {

void refuse_unsupported(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    SUPPLE_ASSERT(node.regions.empty() && !has_trait(node.op, trait::effect));
    for (const Type& type : node.types) {
      if (type.is_list())
        fail("{}: a list cannot be a program's output yet: {}", place_of(node), type);
      if (type.device != Device{})
        fail("{}: only the CPU can run programs, not {}", place_of(node), type);
    }
  }
}

/// Whether the axes of `shape` can be walked as one, by the last stride that matters.
std::optional<Expr> merged_stride(std::span<const Expr> shape, std::span<const Expr> strides) {
  std::optional<Expr> stride;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!stride) stride = strides[axis];
    if (strides[axis] != *stride * element_count(shape.subspan(axis + 1))) return std::nullopt;
  }
  return stride.value_or(0);
}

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

StepNote describe(const Task& task) {
  StepNote note{"pointwise", to_string(task.result.type()), {}, task.result.node().origin};
  if (task.library != nullptr) {
    note.kind = to_string(task.library->op);
    note.ops.push_back(task.library->op);
  }
  if (task.flow) {
    if (!task.flow->inner.empty()) note.kind = "reduction";
    for (const Node* node : task.flow->nodes) note.ops.push_back(node->op);
  }
  return note;
}

class Planner {
 public:
  Planner(const Graph& graph, Isa isa)
      : graph_(graph), storage_(graph), microkernels_(microkernels_for(isa)) {
    plan().isa = isa;
    plan_signature(graph, plan());
    for (const Task& task : make_tasks(graph, storage_, microkernels_.panel_width)) {
      plan().steps.push_back(step(task));
      if (task.result.op() != Op::size) blueprint_.notes.push_back(describe(task));
    }
    plan().arena = plan_arena(blueprint_.lifetimes);
  }

  Blueprint take() { return std::move(blueprint_); }

 private:
  Plan& plan() { return blueprint_.plan; }
  Slot slot(Expr size) { return plan().sizes.slot(size); }

  std::vector<Slot> slots(std::span<const Expr> sizes) {
    std::vector<Slot> result;
    for (const Expr size : sizes) result.push_back(slot(size));
    return result;
  }

  /// The buffer of a stored value, which the step being planned keeps alive.
  BufferId buffer(Value value) {
    const auto [entry, is_new] = buffers_.try_emplace(value, plan().buffers.size());
    if (is_new) plan().buffers.push_back(new_buffer(value, entry->second));
    const Buffer& found = plan().buffers[entry->second];
    if (found.home == Buffer::Home::arena)
      blueprint_.lifetimes[found.position].last_step = plan().steps.size();
    return entry->second;
  }

  Buffer new_buffer(Value value, BufferId id) {
    const Expr bytes = element_count(value.shape()) * size_of(value.dtype());
    if (value.op() == Op::input) {
      const auto input = std::ranges::find(graph_.inputs(), value, &Input::value);
      return {Buffer::Home::input, static_cast<size_t>(input - graph_.inputs().begin()),
              slot(bytes)};
    }
    if (const Tensor* tensor = constant_of(value)) {
      SUPPLE_ASSERT(tensor->is_dense());
      plan().constants.push_back(*tensor);
      return {Buffer::Home::constant, plan().constants.size() - 1, slot(bytes)};
    }
    if (const auto output = storage_.output_holding(value))
      return {Buffer::Home::output, *output, slot(bytes)};
    blueprint_.lifetimes.push_back(
        {.buffer = id, .first_step = plan().steps.size(), .bytes = bytes});
    return {Buffer::Home::arena, blueprint_.lifetimes.size() - 1, slot(bytes)};
  }

  Strided strided(const StridedView& view) {
    return {buffer(view.base), slot(view.offset), slots(view.strides)};
  }

  Step step(const Task& task) {
    Step step{.extent = plan().buffers[buffer(task.result)].bytes, .scratch_bytes = slot(0)};
    if (task.result.op() == Op::size) {
      step.work = SizeStep{slot(task.result.attributes().size), buffer(task.result)};
      return step;
    }
    std::optional<KernelStep> generated;
    if (task.flow) generated = kernel_step(*task.flow, step);
    if (task.library == nullptr) {
      SUPPLE_ASSERT(generated);
      step.work = std::move(*generated);
    } else if (task.library->op == Op::matmul) {
      MatmulStep matmul = matmul_step(task);
      matmul.epilogue = std::move(generated);
      if (!matmul.rhs_is_packed) step.scratch_bytes = slot(matmul_scratch_bytes(microkernels_));
      step.work = std::move(matmul);
    } else if (task.library->op == Op::attention) {
      step.work = attention_step(task, step);
    } else {
      step.work = axis_step(task, step);
    }
    return step;
  }

  KernelStep kernel_step(const Dataflow& flow, Step& step) {
    Kernel kernel = schedule(flow);
    step.scratch_bytes = slot(kernel.scratch_bytes);
    const auto [entry, is_new] =
        kernel_numbers_.try_emplace(to_string(kernel), blueprint_.kernels.size());
    KernelStep call{.code = entry->second,
                    .sizes = slots(kernel.sizes),
                    .rows = slot(kernel.rows),
                    .columns = slot(kernel.columns),
                    .cell_work = slot(kernel.cell_work)};
    for (const Value value : flow.buffers) call.buffers.push_back(buffer(value));
    for (const auto& [place, limit] : flow.failures) {
      call.failures.push_back({place, limit ? std::optional(slot(*limit)) : std::nullopt});
    }
    if (is_new) blueprint_.kernels.push_back(std::move(kernel));
    return call;
  }

  MatmulStep matmul_step(const Task& task) {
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
    return {.batch = slots(std::span(rows).first(rows.size() - 1)),
            .rows = slot(rows.back()),
            .columns = slot(columns),
            .depth = slot(task.library->operands[0].shape().back()),
            .lhs = strided(lhs),
            .rhs = strided(rhs),
            .rhs_is_packed = task.has_packed_weights,
            .result = buffer(task.result)};
  }

  AttentionStep attention_step(const Task& task, Step& step) {
    const Shape& shape = task.result.shape();
    const Shape& keys = task.library->operands[1].shape();
    const Attributes& at = task.library->attributes;
    const auto mask = [&](const StridedView& view) {
      return view.base ? std::optional(strided(view)) : std::nullopt;
    };
    step.scratch_bytes =
        slot(attention_scratch_bytes(microkernels_, keys.end()[-2], keys.back(), shape.back()));
    return {.batch = slots(std::span(shape).first(shape.size() - 2)),
            .queries = slot(shape.end()[-2]),
            .keys = slot(keys.end()[-2]),
            .depth = slot(keys.back()),
            .width = slot(shape.back()),
            .q = strided(task.operands[0]),
            .k = strided(task.operands[1]),
            .v = strided(task.operands[2]),
            .bias = mask(task.operands[3]),
            .keep = mask(task.operands[4]),
            .result = strided(task.operands[5]),
            .options = {static_cast<float>(at.scale), static_cast<float>(at.fill), at.zero_masked,
                        at.zero_nan}};
  }

  AxisStep axis_step(const Task& task, Step& step) {
    const Node& node = *task.library;
    const Attributes& at = node.attributes;
    const std::span<const Expr> shape = node.operands[0].shape();
    AxisStep work{.options = {.dtype = node.operands[0].dtype(),
                              .descending = at.descending,
                              .wrap = at.wrap},
                  .outer = slot(element_count(shape.first(at.axis))),
                  .length = slot(shape[at.axis]),
                  .inner = slot(element_count(shape.subspan(at.axis + 1))),
                  .count = slot(at.size),
                  .source = buffer(task.operands[0].base),
                  .result = buffer(task.result),
                  .place = place_of(node)};
    if (node.op == Op::argsort) {
      work.options.kind = AxisOptions::Kind::sort;
      step.scratch_bytes = slot(sort_scratch_bytes(shape[at.axis]));
      return work;
    }
    work.options.combine = combine_of(combiner_of(node.op));
    if (has_trait(node.op, trait::scatters)) {
      work.options.kind = AxisOptions::Kind::scatter;
      work.updates = buffer(task.operands[1].base);
      work.positions = buffer(task.operands[2].base);
      work.count = slot(node.operands[2].shape()[0]);
      // Positions along an empty axis are all out of range, which must be reported.
      step.extent = slot(element_count(shape) + element_count(node.operands[1].shape()));
    }
    return work;
  }

  const Graph& graph_;
  Storage storage_;
  const Microkernels& microkernels_;
  Blueprint blueprint_;
  std::unordered_map<Value, BufferId> buffers_;
  std::unordered_map<std::string, size_t> kernel_numbers_;
};

}  // namespace

Blueprint plan_graph(const Graph& graph, Isa isa) {
  refuse_unsupported(graph);
  return Planner(graph, isa).take();
}

}  // namespace supple
