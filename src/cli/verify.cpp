// `supple verify`.
#include <algorithm>
#include <cctype>
#include <iostream>

#include "cli/inputs.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "driver/model_file.h"
#include "inspect/precision_cost.h"
#include "inspect/shrink.h"
#include "ir/constant.h"
#include "runtime/seed.h"

namespace supple::cli {
namespace {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./=,:").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return "'" + join(text, "", [](char c) { return c == '\'' ? "'\\''" : std::string(1, c); }) + "'";
}

/// Prints each output's error, and the fewest layers that cause most of it.
void print_cost(const inspect::PrecisionCost& cost, const Program& program,
                const std::string& precision) {
  constexpr size_t max_layers = 10;
  constexpr double most = 0.9;
  const std::vector<inspect::LayerCost> layers = cost.layers();
  std::cout << strformat("against the model as it is, {} gives:\n", precision);
  for (size_t i = 0; i < program.outputs().size(); ++i)
    std::cout << strformat("  output {}: {}\n", quote(program.outputs()[i].name),
                           cost.outputs()[i]);
  if (layers.empty()) {
    std::cout << "it lowers no layer outside of branches and loops\n";
    return;
  }
  const bool has_error = layers[0].share > 0;
  std::cout << strformat("it lowers {} layer{}{}\n", layers.size(), layers.size() == 1 ? "" : "s",
                         has_error ? "; the error of each alone, and its share of all:"
                                   : "; none alone changes an output");
  double shown = 0;
  for (size_t i = 0; has_error && i < std::min(layers.size(), max_layers) && shown < most; ++i) {
    std::cout << strformat("  {:.1e} {:4.0f}%  {}\n", layers[i].error, 100 * layers[i].share,
                           without_controls(layers[i].origin));
    shown += layers[i].share;
  }
}

class Verifier {
 public:
  explicit Verifier(const Arguments& arguments)
      : arguments_(arguments), reproducer_(arguments.output) {
    if (reproducer_.empty())
      reproducer_ = std::filesystem::path(arguments.model).stem().string() + ".repro.sir";
    if (format_of(reproducer_) != Format::sir)
      fail("the reproducer must be a .sir file, not {}", reproducer_.string());
    graph_ = read_model(arguments.model);
    const Precision precision = parse_precision(arguments.options.precision);
    if (precision != Precision::unchanged) {
      graph_ = Pipeline({.precision = precision}).simplify(std::move(graph_));
      // A last bit of difference can round the other way in 16 bits.
      arguments_.tolerance = arguments.tolerance.value_or(inspect::coarse_tolerance);
    }
    graph_.prune();
    for (const Output& output : graph_.outputs()) outputs_.push_back(output.value);
  }

  /// Prints a line if the program agrees with the interpreter, and throws if not. They agree too if
  /// both refuse the inputs.
  [[nodiscard]] Refusal check(const Program& program, const Inputs& inputs) const {
    std::vector<Tensor> results;
    std::string fault;
    bool is_refused = false;
    try {
      results = program(inputs);
    } catch (const Error& error) {
      fault = strformat("it raises: {}", error.what());
      is_refused = dynamic_cast<const InternalError*>(&error) == nullptr;
    }
    std::optional<inspect::Recording> recording;
    try {
      const Progress progress("interpreting");
      recording.emplace(graph_, inputs);
    } catch (const Error& error) {
      rethrow_if_internal(error);
      if (is_refused) return error.what();
      if (!fault.empty()) fail("on ({}), {}", join(inputs), fault);
      fail("on ({}), the compiled model answers, but the interpreter raises: {}", join(inputs),
           error.what());
    }
    if (fault.empty()) {
      const inspect::Difference found = recording->compare(results, outputs_, arguments_.tolerance);
      if (found.fault.empty()) {
        std::cout << strformat("agrees on ({}): relative difference {:.1e}\n", join(inputs),
                               found.share)
                  << std::flush;
        return std::nullopt;
      }
      fault =
          strformat("output {}: {}", quote(program.outputs()[found.position].name), found.fault);
    }
    std::cout << strformat("differs on ({}): {}\n", join(inputs), fault) << std::flush;
    report(*recording, inputs);
    fail("the compiled model differs from the interpreter");
  }

 private:
  void report(const inspect::Recording& recording, const Inputs& inputs) const {
    const std::optional<inspect::Finding> finding = while_showing("shrinking", [&] {
      return inspect::shrink(recording, arguments_.options, arguments_.tolerance);
    });
    if (!finding) {
      std::cout << "no op differs when the graph is compiled afresh, so it is kept whole\n";
      return write_reproducer(graph_, inputs);
    }
    std::cout << strformat("first op that differs: {}: {}\n",
                           without_controls(place_of(*finding->node)), finding->fault);
    if (!finding->passes.empty())
      std::cout << strformat("it agrees with any one of these passes off: {}\n",
                             join(finding->passes));
    write_reproducer(finding->reproducer.graph, finding->reproducer.inputs);
  }

  void write_reproducer(const Graph& graph, const Inputs& inputs) const {
    write_model(graph, reproducer_);
    std::vector<std::string> words = {"supple", "verify", reproducer_};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::filesystem::path file =
          std::filesystem::path(reproducer_).replace_extension(strformat("{}.npy", i));
      write_npy(file, inputs[i]);
      words.insert(words.end(), {"--input", graph.inputs()[i].name + "=" + file.string()});
    }
    const Options& options = arguments_.options;
    if (arguments_.tolerance) words.push_back(strformat("--tolerance={}", *arguments_.tolerance));
    if (options.threads != 0) words.push_back(strformat("--threads={}", options.threads));
    if (options.device != Options().device) words.push_back("--device=" + options.device);
    if (!options.disabled_passes.empty())
      words.push_back("--disable-passes=" + join(options.disabled_passes, ","));
    const auto count =
        std::ranges::count_if(graph.nodes(), [](const Node& node) { return !is_given(node); });
    std::cout << strformat("wrote {}, with {} op{}. To run it:\n  {}\n", reproducer_.string(),
                           count, count == 1 ? "" : "s", join(words, " ", shell_word));
  }

  Arguments arguments_;
  std::filesystem::path reproducer_;
  Graph graph_;
  Values outputs_;
};

}  // namespace

void verify(const Arguments& arguments) {
  fix_seeds(inspect::recorded_seed);
  const Verifier verifier(arguments);
  const Program program = load_model(arguments);
  std::optional<inspect::PrecisionCost> cost;
  const auto check = [&](const Inputs& inputs) {
    Refusal refusal = verifier.check(program, inputs);
    if (refusal || arguments.options.precision.empty()) return refusal;
    const Progress progress("lowering one layer at a time");
    if (!cost) cost.emplace(read_model(arguments.model), arguments.options);
    cost->measure(inputs, program(inputs));
    return refusal;
  };
  int drawn = 0;
  if (arguments.shapes.empty() && arguments.inputs.empty()) {
    drawn = for_random_inputs(program, arguments.samples.value_or(3), check);
  } else {
    for (const Inputs& inputs : read_or_make_inputs(program, arguments)) {
      if (const Refusal refusal = check(inputs)) fail("{}", *refusal);
      ++drawn;
    }
  }
  if (cost) print_cost(*cost, program, arguments.options.precision);
  if (arguments.samples && drawn < *arguments.samples) {
    fail("--samples asks for {} shapes, and only {} could be drawn that the model takes",
         *arguments.samples, drawn);
  }
}

}  // namespace supple::cli
