#include "driver/compile.h"

#include "fusion/signature.h"

namespace supple {

std::shared_ptr<Program::State> compile(Graph graph, const Settings& settings, std::string source) {
  Pipeline pipeline(settings.passes);
  auto state = std::make_shared<Program::State>();
  state->source = std::move(source);
  state->graph = pipeline.prepare_weights(pipeline.simplify(std::move(graph)));
  state->routine = std::make_unique<Routine>(state->graph, settings, pipeline);
  for (const Input& input : state->graph.inputs())
    state->inputs.push_back(describe_tensor(input.name, input.declared));
  for (const Output& output : state->graph.outputs())
    state->outputs.push_back(describe_tensor(output.name, output.value.type()));
  return state;
}

}  // namespace supple
