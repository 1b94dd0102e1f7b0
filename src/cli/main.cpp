// The `supple` command's options. It exits with 0, with 1 on an error, and with 2 on bad usage.
#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "passes/pipeline.h"

namespace supple::cli {
namespace {

CLI::Option* add_list(CLI::App* to, const std::string& name, std::vector<std::string>& list,
                      const std::string& form, const std::string& help) {
  return to->add_option(name, list, help)->type_name(form);
}

void add_names(CLI::App* to, const std::string& name, std::vector<std::string>& list,
               const std::string& help) {
  add_list(to, name, list, "A,B", help)->delimiter(',')->allow_extra_args(false);
}

std::string examples(const std::vector<std::string_view>& lines) {
  return "Examples:\n  " + join(lines, "\n  ");
}

class Commands {
 public:
  explicit Commands(CLI::App& app) : app_(app) {
    add_run();
    add_bench();
    add_explain();
    add_verify();
    add_convert();
    add_opt();
  }

 private:
  CLI::App* add(const std::string& name, void (*action)(const Arguments&),
                const std::string& help) {
    CLI::App* command =
        app_.add_subcommand(name, help)->callback([this, action] { action(arguments_); });
    command->add_option("MODEL", arguments_.model, "An .onnx, .pt2, .supple or .sir file")
        ->required();
    add_names(command, "--disable-passes", arguments_.options.disabled_passes,
              "Optional passes to leave out");
    if (action != opt) {
      command->add_option("--threads", arguments_.options.threads,
                          "Default: SUPPLE_NUM_THREADS, or every CPU");
      command->add_option("--device", arguments_.options.device, "cpu, cuda, or one such as cuda:1")
          ->capture_default_str();
      command->add_option(
          "--precision", arguments_.options.precision,
          "bf16, int8 or int4: round the weights of products, and what they multiply");
    }
    if (action == run || action == bench || action == explain) {
      command->add_flag("--unread-padding", arguments_.options.unread_padding,
                        "The padded positions of each output are not needed, and get zeros");
    }
    return command;
  }

  void add_shapes(CLI::App* command) {
    add_list(command, "--shape", arguments_.shapes, "NAME=2x37",
             "An input's shape; the other inputs follow it");
    add_list(command, "--input", arguments_.inputs, "NAME=FILE.npy",
             "An input's values; others are made up");
  }

  void add_shape_ranges(CLI::App* command) {
    add_shapes(command);
    command
        ->add_option("--samples", arguments_.samples,
                     "How many shapes to draw, if a size is a range such as 8..512 or 8..512:8")
        ->check(CLI::Range(1, 1000));
  }

  void add_run() {
    CLI::App* command = add("run", run, "Run a model on .npy files");
    add_list(command, "--input", arguments_.inputs, "NAME=FILE.npy", "One for each input");
    command->add_option("--output", arguments_.output, "Write each output to DIR/NAME.npy")
        ->type_name("DIR");
    command->footer(
        examples({"supple run model.onnx --input input_ids=ids.npy --input "
                  "attention_mask=mask.npy --output results"}));
  }

  void add_bench() {
    CLI::App* command = add("bench", bench, "Time loading a model and calling it");
    add_shape_ranges(command);
    command->add_option("--seconds", arguments_.seconds, "How long to keep calling")
        ->capture_default_str()
        ->check(CLI::Range(0.0, 3600.0));
    command->add_option("--against", arguments_.peer, "Time this engine too, and compare results")
        ->check(CLI::IsMember({"onnxruntime"}));
    command
        ->add_option_function<std::string>(
            "--json", [this](const std::string& file) { arguments_.json = file; },
            "Write the results as JSON: to the file, or in place of the table")
        ->type_name("[FILE]")
        ->expected(0, 1);
    command->add_option("--trace", arguments_.trace, "Write a timeline of kernels for Perfetto")
        ->type_name("FILE.json");
    command->footer(
        examples({"supple bench model.onnx --shape input_ids=1..8x8..512 --against onnxruntime",
                  "supple bench model.onnx --shape input_ids=2x37 --json --trace trace.json"}));
  }

  void add_explain() {
    CLI::App* command = add("explain", explain,
                            "Show the kernels and the memory; with shapes, also where time goes");
    command->add_option("--html", arguments_.output, "Write the full report, as one web page")
        ->type_name("FILE");
    add_shapes(command);
    command->footer(
        examples({"supple explain model.onnx",
                  "supple explain model.onnx --shape input_ids=2x37 --html report.html"}));
  }

  void add_verify() {
    CLI::App* command =
        add("verify", verify, "Compare compiled and interpreted results, and find the op at fault");
    add_shape_ranges(command);
    command
        ->add_option("--tolerance", arguments_.tolerance,
                     "As a share of the largest result; default: 1e-3, and 3e-2 in 16 bits")
        ->check(CLI::NonNegativeNumber);
    command->add_option("--output", arguments_.output, "The reproducer; default: NAME.repro.sir")
        ->type_name("FILE.sir");
    command->footer(
        examples({"supple verify model.onnx",
                  "supple verify model.onnx --input input_ids=ids.npy --tolerance 1e-4",
                  "supple verify model.onnx --input input_ids=ids.npy --precision bf16"}));
  }

  void add_convert() {
    CLI::App* command = add("convert", convert, "Simplify a model and write it out");
    command->add_option("OUT", arguments_.output, "An .onnx, .mlir, .supple or .sir file")
        ->required();
    add_names(command, "--target", arguments_.saving.targets,
              "For .supple: x86-64-v3, x86-64-v4, aarch64, sm_90 and so on; default: this CPU");
    command->add_option("--opset", arguments_.saving.opset, "For ONNX: 17 or later")
        ->capture_default_str();
    command->add_flag("--check", arguments_.checks,
                      "Compare both models on random inputs of several shapes");
    command->footer(
        examples({"supple convert model.onnx smaller.onnx --check",
                  "supple convert model.onnx model.supple --target x86-64-v3,aarch64"}));
  }

  void add_opt() {
    CLI::App* command = add("opt", opt, "Run passes and print the IR");
    add_names(command, "--passes", arguments_.passes, "Default: the simplifying pipeline");
    command->add_option("--output", arguments_.output, "Write the IR here")->type_name("FILE.sir");
    command->footer(
        "Passes:\n  " + join(pass_names(), "\n  ") + "\n\n" +
        examples({"supple opt model.onnx --passes fold-constants,fold-views --output model.sir"}));
  }

  CLI::App& app_;
  Arguments arguments_;
};

int dispatch(int count, char** words) {
  CLI::App app("Supple compiles a model once and runs it on any shape.", "supple");
  app.set_version_flag("--version", "supple " SUPPLE_VERSION);
  app.require_subcommand(1);
  Commands commands(app);
  app.footer(examples({"supple explain model.onnx --html report.html", "supple bench --help"}));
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
