#include "supple/program.h"

#include <algorithm>

#include "base/memory.h"
#include "base/mistaken_files.h"
#include "driver/compile.h"
#include "driver/explain.h"
#include "driver/model_file.h"
#include "driver/program_file.h"
#include "passes/weights/pack_weights.h"
#include "runtime/workspace.h"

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
  state_->run(inputs, outputs);
}

void Program::release_memory() const { Workspace::release(); }

std::string Program::explain() const { return supple::explain(*state_); }

void Program::save(const std::filesystem::path& path) const { save(path, {}); }

void Program::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const std::lock_guard lock(state_->graph_mutex);
  onnx::Source metadata = state_->metadata;
  const Graph graph =
      state_->saved ? saved_graph(*state_->saved, &metadata) : unpack_weights(state_->graph);
  PipelineOptions passes;
  if (format_of(path) == Format::supple) passes.disabled = state_->disabled_passes;
  write_model(graph, path, options, metadata, passes, state_.get());
}

std::string Program::serialize() const {
  if (state_->saved) return std::string(state_->saved->file.bytes());
  const std::lock_guard lock(state_->graph_mutex);
  return serialize_model(unpack_weights(state_->graph), *state_);
}

Options Program::options() const {
  return {state_->machine.asked_threads, to_string(device()), state_->disabled_passes};
}

Program load(const std::filesystem::path& path, const Options& options) {
  if (format_of(path) == Format::supple) {
    const Machine machine(options);
    const auto open = [&](const MappedFile& file) {
      saved::SavedProgram program(file);
      return program.is_outdated() || !options.precision.empty()
                 ? compile_again(program, options, path.filename())
                 : open_program(std::move(program), machine, options, path.filename());
    };
    return Program(read_file(
        path,
        [&](const MappedFile& file) {
          return at_place([&] { return "cannot load " + path.string(); },
                          [&] { return open(file); });
        },
        Sharing::with_other_processes));
  }
  onnx::Source metadata;
  Graph graph = read_model(path, &metadata);
  auto state = compile(std::move(graph), Settings(options), path.filename());
  state->metadata = std::move(metadata);
  return Program(state);
}

Program deserialize(std::string_view bytes, const Options& options) {
  const std::string source = "serialized program";
  const std::shared_ptr<std::byte> aligned = allocate_pages(std::ssize(bytes));
  char* copy = reinterpret_cast<char*>(aligned.get());
  bytes.copy(copy, bytes.size());
  const Machine machine(options);
  const auto open = [&] {
    saved::SavedProgram program({{copy, bytes.size()}, aligned});
    return program.find(machine.target) != nullptr
               ? open_program(std::move(program), machine, options, source)
               : compile_again(program, options, source);
  };
  return Program(at_place([&] { return "cannot load a " + source; }, open));
}

}  // namespace supple
