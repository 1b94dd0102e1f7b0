#include "driver/routine.h"

#include <algorithm>

#include "driver/stages.h"

namespace supple {

Routine::Routine(const Graph& graph, const Settings& settings, Pipeline& pipeline) {
  if (std::ranges::any_of(graph.nodes(), is_barrier)) {
    StageBuilder(*this, graph, settings, pipeline).build();
    return;
  }
  blocks_.push_back(std::make_unique<Block>(graph, settings, pipeline));
  parts_.push_back({blocks_[0].get()});
}

bool Routine::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  if (stages_.empty()) return blocks_[0]->run(inputs, outputs, misfit);
  std::vector<Tensor> results(stages_[0].outputs.size());
  if (!blocks_[0]->run(inputs, results, misfit)) return false;
  std::vector<Tensor> tensors(tensor_count_);
  std::ranges::copy(inputs, tensors.begin());
  std::vector<Tensor> operands;
  for (const Stage& stage : stages_) {
    if (stage.run) {
      operands.clear();
      for (const size_t input : stage.inputs) operands.push_back(tensors[input]);
      results.resize(stage.outputs.size());
      stage.run(operands, results);
    }
    for (size_t i = 0; i < results.size(); ++i) tensors[stage.outputs[i]] = std::move(results[i]);
    for (const size_t unused : stage.last_reads) tensors[unused] = {};
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = std::move(tensors[outputs_[i]]);
  return true;
}

}  // namespace supple
