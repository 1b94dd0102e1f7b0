#include "supple/program.h"

#include <algorithm>

#include "base/memory.h"
#include "base/mistaken_files.h"
#include "driver/compile.h"
#include "driver/explain.h"
#include "driver/model_file.h"
#include "driver/program_file.h"
#include "driver/program_variants.h"
#include "driver/readings.h"
#include "passes/weights/pack_weights.h"
#include "runtime/workspace.h"

namespace supple {
namespace {

/// Of those that `with_inputs` makes.
constexpr size_t max_kept_variants = 16;

Program compile_model(Graph graph, onnx::Source metadata, const Options& options,
                      std::string source) {
  auto state =
      compile_file(std::move(graph), std::move(metadata), Settings(options), std::move(source));
  state->precision = options.precision;
  return Program(state);
}

}  // namespace

const std::vector<TensorInfo>& Program::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Program::outputs() const { return state_->outputs; }

Device Program::device() const { return state_->machine.device; }

size_t Program::input_position(std::string_view name) const {
  return position_named(inputs(), name, "input");
}

std::map<std::string, std::string> Program::metadata() const {
  return onnx::metadata_in(state_->saved ? saved_metadata(*state_->saved).model_fields
                                         : state_->metadata.model_fields);
}

std::vector<std::string> Program::optional_inputs() const {
  std::vector<std::string> names;
  if (!state_->metadata.files) return names;
  for (const onnx::StatedValue& input : state_->metadata.description->optional_inputs)
    names.push_back(input.name);
  return names;
}

Program Program::with_inputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  std::unique_lock lock(state_->with_inputs_mutex);
  if (const auto known = state_->with_inputs.find(names); known != state_->with_inputs.end())
    return Program(known->second);
  lock.unlock();  // Compiling may call back into the host.
  const std::vector<std::string> optional = optional_inputs();
  for (const std::string& name : names) {
    if (std::ranges::count(optional, name) == 0) fail("{} is not an optional input", quote(name));
    if (std::ranges::count(names, name) > 1) fail("input {} is given twice", quote(name));
  }
  const auto wider = pass_weights(*state_, names);
  lock.lock();
  if (state_->with_inputs.size() >= max_kept_variants) state_->with_inputs.clear();
  return Program(state_->with_inputs[names] = wider);
}

Program Program::with_outputs(const std::vector<std::string>& names) const {
  if (names.empty()) fail("a program needs at least one output");
  std::vector<size_t> positions;
  for (const std::string& name : names) {
    positions.push_back(position_named(outputs(), name, "output"));
    if (std::ranges::count(names, name) > 1) fail("output {} is named twice", quote(name));
  }
  return Program(keep_outputs(*state_, positions));
}

std::vector<Tensor> Program::operator()(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> results(outputs().size());
  run(inputs, results);
  return results;
}

void Program::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  if (state_->readings) return state_->readings->run(*state_, inputs, outputs);
  state_->run(inputs, outputs);
}

void Program::release_memory() const { Workspace::release(); }

std::string Program::explain() const { return supple::explain(*state_); }

void Program::save(const std::filesystem::path& path) const { save(path, {}); }

void Program::save(const std::filesystem::path& path, const SaveOptions& options) const {
  expect_plans(*state_);
  const std::lock_guard lock(state_->graph_mutex);
  onnx::Source metadata = state_->metadata;
  const Graph graph =
      state_->saved ? saved_graph(*state_->saved, &metadata) : unpack_weights(state_->graph);
  PipelineOptions passes{.has_unread_padding = state_->has_unread_padding};
  if (format_of(path) == Format::supple) passes.disabled = state_->disabled_passes;
  write_model(graph, path, options, metadata, passes, state_.get());
}

std::string Program::serialize() const {
  if (state_->saved) return std::string(state_->saved->file.bytes());
  expect_plans(*state_);
  const std::lock_guard lock(state_->graph_mutex);
  return serialize_model(unpack_weights(state_->graph), *state_);
}

Options Program::options() const {
  return {.threads = state_->machine.asked_threads,
          .device = to_string(device()),
          .disabled_passes = state_->disabled_passes,
          .unread_padding = state_->has_unread_padding};
}

Program load(const std::filesystem::path& path, const Options& options) {
  if (format_of(path) == Format::supple) {
    const Machine machine(options);
    const auto open = [&](const MappedFile& file) {
      saved::SavedProgram program(file);
      const bool clears_more = options.unread_padding && !program.contents.has_unread_padding;
      return program.is_outdated() || !options.precision.empty() || clears_more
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
  onnx::Source metadata{.may_reread = true};
  Graph graph = read_model(path, &metadata);
  return compile_model(std::move(graph), std::move(metadata), options, path.filename());
}

Program load_bytes(std::string_view bytes, const Options& options,
                   const std::filesystem::path& folder) {
  const Format format = format_of_bytes(bytes);
  onnx::Source metadata{.may_reread = true};
  Graph graph;
  try {
    graph =
        read_model(map_bytes(bytes), format, folder.empty() ? folder : folder / "model", &metadata);
  } catch (const Error&) {
    refuse_mistaken_file("the model", bytes);
    throw;
  }
  return compile_model(std::move(graph), std::move(metadata), options, "model");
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
