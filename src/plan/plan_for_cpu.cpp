// A CPU's plan: tasks run in chains, products have generated epilogues, and threads need scratch.
#include "plan/plan_builder.h"
#include "runtime/attention.h"
#include "runtime/axis_ops.h"
#include "kernels/gemm/matmul.h"
#include "kernels/conv/winograd.h"

namespace supple {
namespace {

class CpuPlanBuilder : public PlanBuilder {
 public:
  CpuPlanBuilder(const Graph& graph, Target target)
      : PlanBuilder(graph, target), isa_(target.isa) {}

 private:
  std::vector<Chain> chains_of(std::span<const Task> tasks) override {
    return make_chains(tasks, storage());
  }

  void add_kernels(const Alternative& alternative, BufferId partials,
                   std::vector<Part>& parts) override {
    parts.push_back({scheduled(alternative.flow, alternative.lanes, partials),
                     slot(alternative.flow.extent), alternative.is_half});
  }

  void complete(MatmulWork& work, const Task& task) override {
    if (!task.has_packed_weights) need_scratch(matmul_scratch_bytes(isa_));
    work.epilogue = epilogue_of(task);
  }

  void complete(ConvolutionWork& work, const Task& task) override {
    work.bias = optional_strided(task.operands[2]);
    work.epilogue = epilogue_of(task);
    need_scratch(convolution_scratch_bytes(isa_, element_count(task.library->attributes.shape)));
    if (const Value points = task.operands[3].base) {
      work.transformed = buffer(points);
      work.tile_side = points.shape()[1] == 36 ? 6 : 4;
      need_scratch(winograd_scratch_bytes(isa_, work.tile_side, points.shape()[2].constant()));
    }
  }

  void complete(AttentionWork& /*work*/, const Task& task) override {
    need_scratch(attention_scratch_bytes(isa_, task.library->operands[1].shape().back(),
                                         task.result.shape().back()));
  }

  void complete(AxisWork& work, const Task& task) override {
    if (work.options.kind == AxisOptions::Kind::sort)
      need_scratch(
          sort_scratch_bytes(task.library->operands[0].shape()[task.library->attributes.axis]));
  }

  KernelWork scheduled(const Dataflow& flow, Lanes lanes, BufferId partials = 0) {
    Kernel kernel = schedule(flow, lanes);
    need_scratch(sym::select(flow.extent, kernel.scratch_bytes, 0));
    return kernel_work(flow, std::move(kernel), partials);
  }

  std::optional<KernelWork> epilogue_of(const Task& task) {
    return task.flow ? std::optional(scheduled(*task.flow, Lanes::across_rows)) : std::nullopt;
  }

  Isa isa_;
};

}  // namespace

Blueprint plan_for_cpu(const Graph& graph, Target target) {
  return CpuPlanBuilder(graph, target).build();
}

}  // namespace supple
