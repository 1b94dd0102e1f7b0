// A GPU's plan: each task is a step of its own, and library ops name the kernels that they need.
#include "loops/grid_schedule.h"
#include "plan/plan_builder.h"

namespace supple {
namespace {

class GpuPlanBuilder : public PlanBuilder {
 public:
  GpuPlanBuilder(const Graph& graph, Target target) : PlanBuilder(graph, target) {
    builtin({"copy_strided"});
  }

 private:
  std::vector<Chain> chains_of(std::span<const Task> tasks) override {
    std::vector<Chain> chains;
    for (const Task& task : tasks) chains.push_back({{&task, 1}});
    return chains;
  }

  void add_kernels(const Alternative& alternative, BufferId partials,
                   std::vector<Part>& parts) override {
    for (auto& [kernel, extent] : schedule_grid(alternative.flow, alternative.lanes))
      parts.push_back({kernel_work(alternative.flow, std::move(kernel), partials), slot(extent)});
  }

  void complete(LibraryCall& call, const Task& task) override {
    for (const library::Builtin& kernel : task.call.gpu_kernels)
      call.arguments.gpu_codes.push_back(builtin(kernel));
  }

  size_t builtin(library::Builtin kernel) { return number_of({.builtin = kernel}); }
};

}  // namespace

PlanDraft plan_for_gpu(const Graph& graph, Target target) {
  return GpuPlanBuilder(graph, target).build();
}

}  // namespace supple
