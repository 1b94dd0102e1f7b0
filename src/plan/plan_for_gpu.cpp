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

  void complete(MatmulWork& work, const Task& task) override {
    const Attributes& at = task.library->attributes;
    work.dtype = task.library->operands[0].dtype();
    work.result_dtype = task.result.dtype();
    work.bias = optional_strided(task.operands[2]);
    SUPPLE_ASSERT(!at.relu);
    if (at.gelu) work.activation = Activation::gelu;
  }

  void complete(ConvolutionWork& work, const Task& task) override {
    work.dtype = task.result.dtype();
  }

  void complete(AttentionWork& work, const Task& task) override {
    work.dtype = task.result.dtype();
    work.code = builtin({"attend", work.dtype});
  }

  void complete(AxisWork& work, const Task& task) override {
    const DType dtype = work.options.dtype;
    switch (work.options.kind) {
      case AxisOptions::Kind::sort: work.codes = {builtin({"merge_runs", dtype})}; break;
      case AxisOptions::Kind::scan:
        work.codes = {builtin({"scan", dtype, combiner_of(task.library->op)})};
        break;
      case AxisOptions::Kind::scatter:
        work.codes = {builtin({"check_positions"}), builtin({"merge_runs", DType::i64}),
                      builtin({"scatter", dtype, combiner_of(task.library->op)})};
    }
  }

  size_t builtin(Builtin kernel) { return number_of({.builtin = kernel}); }
};

}  // namespace

Blueprint plan_for_gpu(const Graph& graph, Target target) {
  return GpuPlanBuilder(graph, target).build();
}

}  // namespace supple
