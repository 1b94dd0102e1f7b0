#include "driver/program_file.h"

#include <charconv>
#include <set>

#include "driver/explain.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/transplant.h"
#include "runtime/saved/records.h"

namespace supple {
namespace {

/// The fields of the model and of its graph, and the notes on inputs and outputs.
using Metadata = std::pair<std::pair<std::string, std::string>,
                           std::vector<std::pair<std::string, std::string>>>;

}  // namespace

void write_program_file(const Graph& graph, const std::filesystem::path& path,
                        const std::vector<std::string>& targets, const onnx::Source& metadata,
                        const Options& options, const Program::State* compiled) {
  std::set<Target> wanted;
  for (const std::string& name : targets) wanted.insert(parse_target(name));
  if (wanted.empty())
    wanted.insert(compiled != nullptr ? compiled->machine.target : Machine(options).target);

  saved::ContainerWriter file;
  const auto store = [&](const Tensor& tensor) { return std::to_string(file.add(tensor)); };
  saved::Contents contents{
      .graph = file.add(print(graph, {true, store})),
      .metadata =
          file.add(saved::encode(Metadata({metadata.model_fields, metadata.graph_fields},
                                          {metadata.notes.begin(), metadata.notes.end()})))};
  for (const Target target : wanted) {
    std::shared_ptr<Program::State> fresh;
    if (compiled == nullptr || compiled->machine.target != target)
      fresh = compile(with_own_sizes(graph), Settings(options, target));
    const Program::State& state = fresh ? *fresh : *compiled;
    contents.inputs = state.inputs;
    contents.outputs = state.outputs;
    contents.builds.push_back(saved::add_build(file, *state.routine, explain_plans(state)));
  }
  saved::write_program(file, contents, path);
}

std::shared_ptr<Program::State> load_program_file(const std::filesystem::path& path,
                                                  const Machine& machine) {
  auto state = std::make_shared<Program::State>(path.filename(), machine);
  MappedFile file = map_file(path);
  at_place([&] { return "cannot load " + path.string(); },
           [&] {
             const saved::SavedProgram& program = state->saved.emplace(std::move(file));
             const saved::Build& build = program.choose(machine.target);
             state->machine.target = parse_target(build.target);
             state->routine = program.load(build, machine);
             state->inputs = program.contents.inputs;
             state->outputs = program.contents.outputs;
           });
  return state;
}

Graph saved_graph(const saved::SavedProgram& program, onnx::Source* metadata) {
  if (metadata != nullptr) {
    const auto [fields, notes] =
        saved::decode<Metadata>(program.file.blob(program.contents.metadata).bytes);
    std::tie(metadata->model_fields, metadata->graph_fields) = fields;
    metadata->notes = {notes.begin(), notes.end()};
  }
  return parse(program.file.blob(program.contents.graph).bytes, "its graph",
               [&](const std::string& name) {
                 saved::BlobId id = -1;
                 std::from_chars(name.data(), name.data() + name.size(), id);
                 return program.file.blob(id);
               });
}

}  // namespace supple
