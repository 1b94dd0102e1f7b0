#include "driver/compile.h"

#include "base/counters.h"
#include "base/environment.h"
#include "driver/code_cache.h"
#include "passes/pipeline.h"
#include "runtime/microkernels/microkernels.h"
#include "runtime/thread_pool.h"

namespace supple {
namespace {

int choose_threads(const Options& options, const Environment& environment) {
  const int threads = options.threads != 0 ? options.threads : environment.threads;
  if (threads < 0 || threads > max_threads)
    fail("threads must be from 1 to {}, not {}", max_threads, threads);
  return threads != 0 ? threads : available_cpus();
}

}  // namespace

std::shared_ptr<const Program::State> compile(Graph graph, const Options& options,
                                              std::string source) {
  if (options.device != "cpu")
    fail("the device {} is not available; there is only \"cpu\"", quote(options.device));
  const Environment environment = read_environment();
  const Isa isa = best_isa(environment.isa);
  const int threads = choose_threads(options, environment);
  Pipeline pipeline(
      {options.disabled_passes, environment.dump_dir, microkernels_for(isa).panel_width});

  auto state = std::make_shared<Program::State>();
  state->source = std::move(source);
  state->graph = pipeline.prepare_weights(pipeline.simplify(std::move(graph)));
  Blueprint blueprint = plan_graph(pipeline.lower(state->graph), isa);
  ExecutableCode code(obtain_code(blueprint.kernels, isa, environment.cache_dir, threads));
  ++counters().concretizations;

  for (const Port& port : blueprint.plan.inputs) state->inputs.push_back(port.info);
  for (const Port& port : blueprint.plan.outputs) state->outputs.push_back(port.info);
  state->notes = std::move(blueprint.notes);
  state->lifetimes = std::move(blueprint.lifetimes);
  state->executor = std::make_unique<Executor>(std::move(blueprint.plan), std::move(code), threads);
  return state;
}

}  // namespace supple
