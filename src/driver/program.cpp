#include "supple/program.h"

#include <algorithm>

#include "driver/compile.h"
#include "driver/explain.h"
#include "driver/model_file.h"
#include "driver/program_file.h"
#include "passes/pack_weights.h"
#include "supple/gpu.h"

namespace supple {

const std::vector<TensorInfo>& Program::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Program::outputs() const { return state_->outputs; }

Device Program::device() const { return state_->machine.device; }

size_t Program::input_position(std::string_view name) const {
  const auto found = std::ranges::find(inputs(), name, &TensorInfo::name);
  if (found == inputs().end()) {
    fail("there is no input named {}; the inputs are {}", quote(name),
         join(inputs(), ", ", [](const TensorInfo& input) { return quote(input.name); }));
  }
  return found - inputs().begin();
}

std::vector<Tensor> Program::operator()(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> results(outputs().size());
  run(inputs, results);
  return results;
}

void Program::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  if (outputs.size() != state_->outputs.size()) {
    fail("the program has {} outputs, but was given room for {}", state_->outputs.size(),
         outputs.size());
  }
  const std::less<> before;
  if (before(inputs.data(), outputs.data() + outputs.size()) &&
      before(outputs.data(), inputs.data() + inputs.size())) {
    fail("the inputs and the slots for the outputs overlap");
  }
  state_->routine->run(inputs, outputs, Misfit::raise);
  if (!device().is_gpu()) return;
  const bool stays = std::ranges::any_of(inputs, &Device::is_gpu, &Tensor::device);
  for (Tensor& output : outputs) output = to_device(output, stays ? device() : Device());
}

std::string Program::explain() const { return supple::explain(*state_); }

void Program::save(const std::filesystem::path& path) const { save(path, {}); }

void Program::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const std::lock_guard lock(state_->graph_mutex);
  onnx::Source metadata = state_->metadata;
  const Graph graph =
      state_->saved ? saved_graph(*state_->saved, &metadata) : unpack_weights(state_->graph);
  write_model(graph, path, options, metadata, {}, state_.get());
}

std::shared_ptr<Program::State> load_state(const std::filesystem::path& path,
                                           const Options& options) {
  if (format_of(path) == Format::supple) return load_program_file(path, Machine(options));
  onnx::Source metadata;
  Graph graph = read_model(path, &metadata);
  auto state = compile(std::move(graph), Settings(options), path.filename());
  state->metadata = std::move(metadata);
  return state;
}

Program load(const std::filesystem::path& path, const Options& options) {
  return Program(load_state(path, options));
}

}  // namespace supple
