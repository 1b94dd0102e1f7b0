// The `supple` command's options. It exits with 0, with 1 on an error, and with 2 on bad usage.
#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "passes/pipeline.h"

namespace supple::cli {
namespace {

int dispatch(int count, char** words) {
  CLI::App app("Supple compiles a model once and runs it on any shape.", "supple");
  app.set_version_flag("--version", "supple " SUPPLE_VERSION);
  app.require_subcommand(1);
  Arguments arguments;

  const auto add_list = [](CLI::App* to, const std::string& name, std::vector<std::string>& list,
                           const std::string& form, const std::string& help) {
    return to->add_option(name, list, help)->type_name(form);
  };
  const auto add_names = [&](CLI::App* to, const std::string& name, std::vector<std::string>& list,
                             const std::string& help) {
    add_list(to, name, list, "A,B", help)->delimiter(',')->allow_extra_args(false);
  };
  const auto add_command = [&](const std::string& name, void (*action)(const Arguments&),
                               const std::string& help) {
    CLI::App* command =
        app.add_subcommand(name, help)->callback([&arguments, action] { action(arguments); });
    command->add_option("MODEL", arguments.model, "An .onnx, .pt2, .supple or .sir file")
        ->required();
    add_names(command, "--disable-passes", arguments.options.disabled_passes,
              "Optional passes to leave out");
    if (action != opt) {
      command->add_option("--threads", arguments.options.threads,
                          "Default: SUPPLE_NUM_THREADS, or every CPU");
      command->add_option("--device", arguments.options.device, "cpu, cuda, or one such as cuda:1")
          ->capture_default_str();
    }
    return command;
  };

  CLI::App* running = add_command("run", run, "Run a model on .npy files");
  add_list(running, "--input", arguments.inputs, "NAME=FILE.npy", "One for each input");
  running->add_option("--output", arguments.output, "Write each output to DIR/NAME.npy")
      ->type_name("DIR");

  CLI::App* timing = add_command("bench", bench, "Time loading a model and calling it");
  add_list(timing, "--shape", arguments.shapes, "NAME=2x37",
           "An input's shape; sizes of the same name follow it");
  add_list(timing, "--input", arguments.inputs, "NAME=FILE.npy",
           "An input's values; others are made up");
  timing->add_option("--seconds", arguments.seconds, "How long to keep calling")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0));

  add_command("explain", explain, "Show the kernels, what each fused, and the memory");

  CLI::App* converting = add_command("convert", convert, "Simplify a model and write it out");
  converting->add_option("OUT", arguments.output, "An .onnx, .mlir, .supple or .sir file")
      ->required();
  add_names(converting, "--target", arguments.saving.targets,
            "For .supple: x86-64-v3, x86-64-v4, aarch64, sm_90 and so on; default: this CPU");
  converting->add_option("--opset", arguments.saving.opset, "For ONNX: 17 or later")
      ->capture_default_str();
  converting->add_flag("--check", arguments.checks,
                       "Compare both models on random inputs of several shapes");

  CLI::App* rewriting = add_command("opt", opt, "Run passes and print the IR");
  add_names(rewriting, "--passes", arguments.passes, "Default: the simplifying pipeline");
  rewriting->add_option("--output", arguments.output, "Write the IR here")->type_name("FILE.sir");
  rewriting->footer("Passes:\n  " + join(pass_names(), "\n  "));

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace supple::cli

int main(int count, char** words) {
  try {
    return supple::cli::dispatch(count, words);
  } catch (const std::exception& error) {
    std::cerr << "supple: error: " << error.what() << '\n';
    return 1;
  }
}
