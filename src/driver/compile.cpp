#include "driver/compile.h"

#include "plan/signature.h"

namespace supple {
namespace {

std::shared_ptr<Program::State> compile_with(Pipeline& pipeline, Graph prepared, Settings settings,
                                             std::string source) {
  settings.source = source;
  auto state = std::make_shared<Program::State>(std::move(source), settings.machine);
  state->disabled_passes = settings.passes.disabled;
  state->graph = std::move(prepared);
  state->has_unread_padding = settings.passes.has_unread_padding;
  auto [to_run, padding_notes] = pipeline.skip_unread_work(state->graph);
  state->padding_notes = std::move(padding_notes);
  if (settings.passes.is_for_gpu)
    to_run = pipeline.prepare_for_gpu(to_run ? *to_run : state->graph);
  state->routine =
      compile_routine(to_run ? *to_run : state->graph, settings, pipeline, state->parts);
  for (const Input& input : state->graph.inputs())
    state->inputs.push_back(describe_tensor(input.name, input.declared));
  for (const Output& output : state->graph.outputs())
    state->outputs.push_back(describe_tensor(output.name, output.value.type()));
  return state;
}

}  // namespace

std::shared_ptr<Program::State> compile(Graph graph, Settings settings, std::string source) {
  Pipeline pipeline(settings.passes);
  graph = pipeline.prepare(std::move(graph));
  return compile_with(pipeline, std::move(graph), std::move(settings), std::move(source));
}

std::shared_ptr<Program::State> compile_prepared(Graph graph, Settings settings,
                                                 std::string source) {
  Pipeline pipeline(settings.passes);
  return compile_with(pipeline, std::move(graph), std::move(settings), std::move(source));
}

}  // namespace supple
