#include "driver/program_variants.h"

#include <algorithm>

#include "driver/program_file.h"
#include "driver/readings.h"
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

template <class Item>
std::vector<Item> items_at(const std::vector<Item>& items, std::span<const size_t> positions) {
  std::vector<Item> found;
  for (const size_t position : positions) found.push_back(items[position]);
  return found;
}

/// The same model, each of whose imports has only those outputs.
std::shared_ptr<const onnx::Rereadable> only_outputs(onnx::Rereadable model,
                                                     std::span<const size_t> positions) {
  if (!model.outputs.empty()) model.outputs = items_at(model.outputs, positions);
  model.read = [read = model.read, kept = std::vector(positions.begin(), positions.end())](
                   std::span<const Tensor> call, const std::vector<bool>& answers) {
    onnx::Reading reading = read(call, answers);
    reading.graph = only_outputs(reading.graph, kept);
    return reading;
  };
  return std::make_shared<const onnx::Rereadable>(std::move(model));
}

Settings settings_like(const Program::State& state) {
  Settings settings({state.machine.asked_threads, to_string(state.machine.device),
                     state.disabled_passes, state.precision, state.has_unread_padding});
  settings.source = state.source;
  return settings;
}

}  // namespace

std::shared_ptr<Program::State> keep_outputs(const Program::State& state,
                                             std::span<const size_t> positions) {
  onnx::Source metadata = state.metadata;
  std::shared_ptr<const onnx::Rereadable>& model = metadata.rereadable;
  if (model) model = only_outputs(*model, positions);
  std::shared_ptr<Program::State> fewer;
  if (model && !model->shapes.usual_form()) {
    fewer = compile_file({}, metadata, settings_like(state), state.source);
  } else if (state.saved) {
    metadata = saved_metadata(*state.saved);
    fewer = compile(only_outputs(saved_graph(*state.saved, nullptr), positions),
                    settings_like(state), state.source);
  } else {
    std::unique_lock lock(state.graph_mutex);
    Graph graph = only_outputs(state.graph, positions);
    lock.unlock();
    fewer = compile_prepared(std::move(graph), settings_like(state), state.source);
    if (model) fewer->readings = std::make_shared<Readings>(model, settings_like(state));
  }
  fewer->metadata = std::move(metadata);
  fewer->precision = state.precision;
  fewer->inputs = state.inputs;
  fewer->outputs = items_at(state.outputs, positions);
  return fewer;
}

std::shared_ptr<Program::State> pass_weights(const Program::State& state,
                                             const std::vector<std::string>& names) {
  std::vector<std::string> inputs;
  for (const TensorInfo& input : state.inputs) inputs.push_back(input.name);
  inputs.insert(inputs.end(), names.begin(), names.end());
  std::vector<std::string> outputs;
  for (const TensorInfo& output : state.outputs) outputs.push_back(output.name);
  onnx::Source metadata{.may_reread = true};
  Graph graph = onnx::import_again(state.metadata, inputs, outputs, metadata);
  auto wider =
      compile_file(std::move(graph), std::move(metadata), settings_like(state), state.source);
  wider->precision = state.precision;
  return wider;
}

}  // namespace supple
