#include "driver/program_variants.h"

#include <algorithm>

#include "driver/program_file.h"
#include "formats/onnx/import.h"
#include "ir/transplant.h"

namespace supple {
namespace {

Graph only_outputs(const Graph& graph, std::span<const size_t> positions) {
  Transplant copy;
  for (const Input& input : graph.inputs()) copy.copy(input);
  for (const sym::Check& check : graph.checks()) copy.copy(check);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::input) copy.copy(node);
  }
  for (const size_t position : positions) {
    const Output& output = graph.outputs()[position];
    copy.graph().add_output(output.name, copy[output.value]);
  }
  copy.graph().prune();
  return std::move(copy.graph());
}

Settings settings_like(const Program::State& state) {
  return Settings({state.machine.asked_threads, to_string(state.machine.device),
                   state.disabled_passes, state.precision});
}

}  // namespace

std::shared_ptr<Program::State> keep_outputs(const Program::State& state,
                                             std::span<const size_t> positions) {
  std::shared_ptr<Program::State> fewer;
  if (state.saved) {
    fewer = compile(only_outputs(saved_graph(*state.saved, nullptr), positions),
                    settings_like(state), state.source);
  } else {
    std::unique_lock lock(state.graph_mutex);
    Graph graph = only_outputs(state.graph, positions);
    lock.unlock();
    fewer = compile_prepared(std::move(graph), settings_like(state), state.source);
  }
  fewer->metadata = state.metadata;
  fewer->precision = state.precision;
  fewer->inputs = state.inputs;
  for (size_t i = 0; i < positions.size(); ++i) fewer->outputs[i] = state.outputs[positions[i]];
  return fewer;
}

std::shared_ptr<Program::State> pass_weights(const Program::State& state,
                                             const std::vector<std::string>& names) {
  std::vector<std::string> inputs;
  for (const TensorInfo& input : state.inputs) inputs.push_back(input.name);
  inputs.insert(inputs.end(), names.begin(), names.end());
  std::vector<std::string> outputs;
  for (const TensorInfo& output : state.outputs) outputs.push_back(output.name);
  onnx::Source metadata;
  Graph graph = onnx::import_again(state.metadata, inputs, outputs, metadata);
  auto wider = compile(std::move(graph), settings_like(state), state.source);
  wider->label(metadata.labels);
  wider->metadata = std::move(metadata);
  wider->precision = state.precision;
  return wider;
}

}  // namespace supple
