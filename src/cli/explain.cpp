// `supple explain`.
#include <iostream>

#include "base/files.h"
#include "cli/inputs.h"
#include "cli/progress.h"
#include "inspect/report.h"
#include "inspect/survey.h"

namespace supple::cli {

void explain(const Arguments& arguments) {
  const Program loaded = load_model(arguments);
  const bool has_shapes = !arguments.shapes.empty() || !arguments.inputs.empty();
  if (!has_shapes && arguments.output.empty()) {
    std::cout << loaded.explain();
    return;
  }
  const Program program = while_showing("compiling", [&] { return inspect::with_notes(loaded); });
  inspect::Profile profile;
  if (has_shapes) {
    const Progress progress("timing the kernels");
    const std::vector<Inputs> calls = read_or_make_inputs(program, arguments);
    if (calls.size() > 1) fail("explain times one shape, and only bench and verify take ranges");
    std::vector<Tensor> outputs = program(calls[0]);
    profile = inspect::take_profile([&] { program.run(calls[0], outputs); });
  }
  if (!arguments.output.empty()) {
    write_file(arguments.output, while_showing("writing the report", [&] {
                 return inspect::report_html(program, profile);
               }));
  }
  if (has_shapes) std::cout << inspect::slowest_kernels(program, profile);
}

}  // namespace supple::cli
