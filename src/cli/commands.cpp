#include "cli/commands.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <iostream>
#include <set>

#include "base/environment.h"
#include "base/files.h"
#include "base/number.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "driver/explain.h"
#include "driver/model_file.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "passes/pipeline.h"
#include "supple/stats.h"

namespace supple::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// An output's name is the model's to choose, so it is kept from acting as a path.
std::string file_name(std::string name, std::set<std::string>& taken) {
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  if (name.empty() || name[0] == '.') name.insert(0, "_");
  while (!taken.insert(name).second) name += '_';
  return name + ".npy";
}

std::string preview(const Tensor& tensor) {
  constexpr int64_t shown = 6;
  const auto element = [&](int64_t i) {
    return number_text(element_at(tensor, i), tensor.dtype());
  };
  const std::string first =
      join(first_axes(std::min(shown, tensor.element_count())), ", ", element);
  return "{" + first + (tensor.element_count() > shown ? ", ...}" : "}");
}

}  // namespace

void run(const Arguments& arguments) {
  const Program program = load(arguments.model, arguments.options);
  const std::vector<Tensor> outputs = program(read_inputs(program, arguments));
  const std::filesystem::path folder = arguments.output;
  std::error_code ignored;  // Writing reports it.
  if (!folder.empty()) std::filesystem::create_directories(folder, ignored);
  std::set<std::string> taken;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = program.outputs()[i].name;
    const std::filesystem::path path = folder / file_name(name, taken);
    if (!folder.empty()) write_npy(path, outputs[i]);
    std::cout << strformat("{}: {} {}\n", name, outputs[i],
                           folder.empty() ? preview(outputs[i]) : "in " + path.string());
  }
}

void bench(const Arguments& arguments) {
  Clock::time_point start = Clock::now();
  const auto state = load_state(arguments.model, arguments.options);
  const Program program(state);
  const double load_time = milliseconds_since(start);
  const std::vector<Tensor> inputs = read_or_make_inputs(program, arguments);
  std::vector<Tensor> outputs(program.outputs().size());
  const auto timed_call = [&] {
    const Clock::time_point before = Clock::now();
    program.run(inputs, outputs);
    return milliseconds_since(before);
  };
  const double first_time = timed_call();
  const Stats cold = stats();
  std::vector<double> times;
  for (start = Clock::now();
       times.size() < 3 || milliseconds_since(start) < 1000 * arguments.seconds;) {
    times.push_back(timed_call());
  }
  std::ranges::sort(times);
  for (size_t i = 0; i < inputs.size(); ++i)
    std::cout << strformat("{}: {}\n", program.inputs()[i].name, inputs[i]);
  std::cout << strformat("load        {:10.3f} ms  ({} kernels compiled)\n", load_time,
                         cold.kernels_compiled)
            << strformat("first call  {:10.3f} ms  ({} kernels launched)\n", first_time,
                         cold.kernels_launched)
            << strformat("median      {:10.4f} ms  (of {} calls; best {:.4f} ms)\n",
                         times[times.size() / 2], times.size(), times[0]);
  if (state->saved) return;
  const MemoryUse memory = memory_use(*state, inputs);
  std::cout << strformat("arena       {:10} bytes  ({} live at the peak)\n", memory.arena,
                         memory.live);
}

void explain(const Arguments& arguments) {
  std::cout << load(arguments.model, arguments.options).explain();
}

void opt(const Arguments& arguments) {
  Pipeline pipeline({arguments.options.disabled_passes, read_environment().dump_dir});
  Graph graph = read_model(arguments.model);
  graph = arguments.passes.empty() ? pipeline.simplify(std::move(graph))
                                   : pipeline.run(std::move(graph), arguments.passes);
  verify(graph);
  if (arguments.output.empty()) {
    std::cout << print(graph);
  } else {
    write_model(graph, arguments.output);
  }
}

}  // namespace supple::cli
