// A CPU's plan: tasks run in chains, products have generated epilogues, and threads need scratch.
#include "loops/generalize.h"
#include "loops/prefetch.h"
#include "loops/vectors.h"
#include "plan/plan_builder.h"
#include "runtime/launch.h"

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

  void complete(LibraryCall& call, const Task& task) override {
    static_assert(max_epilogue_buffers <= max_moved_buffers);
    if (task.flow) call.epilogue = scheduled(*task.flow, Lanes::across_rows);
  }

  KernelWork scheduled(const Dataflow& flow, Lanes lanes, BufferId partials = 0) {
    Kernel kernel = schedule(flow, lanes);
    add_prefetches(kernel, flow, lanes_of(isa_));
    kernel.vectors = vectors_side_by_side(kernel, isa_);
    generalize(kernel, *flow.sizes, lanes_of(isa_) * kernel.vectors);
    need_scratch(sym::select(flow.extent, kernel.scratch_bytes, 0));
    return kernel_work(flow, std::move(kernel), partials);
  }

  Isa isa_;
};

}  // namespace

PlanDraft plan_for_cpu(const Graph& graph, Target target) {
  return CpuPlanBuilder(graph, target).build();
}

}  // namespace supple
