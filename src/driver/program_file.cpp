#include "driver/program_file.h"

#include <algorithm>
#include <charconv>

#include "driver/explain.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/transplant.h"
#include "passes/weights/pack_weights.h"
#include "saved/records.h"

namespace supple {
namespace {

/// The fields of the model and of its graph, and the notes on inputs and outputs.
using Metadata = std::pair<std::pair<std::string, std::string>,
                           std::vector<std::pair<std::string, std::string>>>;

}  // namespace

std::vector<MappedFile> encode_program(const Graph& graph, const std::vector<std::string>& targets,
                                       const onnx::Source& metadata, const Options& options,
                                       const Program::State* compiled) {
  std::vector<Target> wanted;
  for (const std::string& name : targets) {
    if (std::ranges::count(wanted, parse_target(name)) == 0) wanted.push_back(parse_target(name));
  }
  if (wanted.empty())
    wanted.push_back(compiled != nullptr ? compiled->machine.target : Machine(options).target);
  // The first has the widest panels, which the graph and the other builds share.
  std::ranges::sort(wanted, {}, [](Target target) {
    return std::tuple(target.capability, -panel_width_of(target.isa), to_string(target));
  });

  saved::ContainerWriter file;
  const auto store = [&](const Tensor& tensor) { return std::to_string(file.add(tensor)); };
  saved::Contents contents{.metadata = file.add(saved::encode(
                               Metadata({metadata.model_fields, metadata.graph_fields},
                                        {metadata.notes.begin(), metadata.notes.end()})))};
  if (metadata.labels) contents.labels = *metadata.labels;
  for (const Target target : wanted) {
    std::shared_ptr<Program::State> fresh;
    if (compiled == nullptr || compiled->machine.target != target || compiled->saved)
      fresh = compile(with_own_sizes(graph), Settings(options, target));
    const Program::State& state = fresh ? *fresh : *compiled;
    if (contents.builds.empty()) contents.graph = file.add(print(state.graph, {true, store}));
    const Program::State& signature = compiled != nullptr ? *compiled : state;
    contents.has_unread_padding = state.has_unread_padding;
    contents.inputs = signature.inputs;
    contents.outputs = signature.outputs;
    contents.builds.push_back(saved::add_build(file, *state.routine, explain_plans(state)));
  }
  return saved::finish_program(file, contents);
}

std::shared_ptr<Program::State> open_program(saved::SavedProgram program, const Machine& machine,
                                             const Options& options, std::string source) {
  auto state = std::make_shared<Program::State>(std::move(source), machine);
  state->disabled_passes = options.disabled_passes;
  state->has_unread_padding = program.contents.has_unread_padding;
  state->saved.emplace(std::move(program)).load(*state);
  return state;
}

std::shared_ptr<Program::State> compile_again(const saved::SavedProgram& program,
                                              const Options& options, std::string source) {
  onnx::Source metadata;
  Settings settings(options);
  settings.passes.has_unread_padding |= program.contents.has_unread_padding;
  auto state = compile(saved_graph(program, &metadata), settings, std::move(source));
  state->metadata = std::move(metadata);
  state->inputs = program.contents.inputs;
  state->label(state->metadata.labels);
  return state;
}

onnx::Source saved_metadata(const saved::SavedProgram& program) {
  const auto [fields, notes] =
      saved::decode<Metadata>(program.file.blob(program.contents.metadata).bytes);
  return {.model_fields = fields.first,
          .graph_fields = fields.second,
          .notes = {notes.begin(), notes.end()},
          .labels = program.labels(),
          .has_unread_padding = program.contents.has_unread_padding};
}

Graph saved_graph(const saved::SavedProgram& program, onnx::Source* metadata) {
  if (metadata != nullptr) *metadata = saved_metadata(program);
  return unpack_weights(parse(program.file.blob(program.contents.graph).bytes, "its graph",
                              [&](const std::string& name) {
                                saved::BlobId id = -1;
                                std::from_chars(name.data(), name.data() + name.size(), id);
                                return program.file.blob(id);
                              }));
}

}  // namespace supple
