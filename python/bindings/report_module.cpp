#include "report_module.h"

#include <algorithm>

#include "arrays.h"
#include "inspect/report.h"
#include "inspect/survey.h"
#include "interruptible.h"
#include "replay.h"

namespace supple::python {
namespace {

/// The page and the text for the program that takes the most time.
nb::tuple write_report(const std::vector<Program>& programs, const inspect::Profile& profile) {
  std::string html;
  std::string text;
  {
    const Interruptible work;
    const Program& program = *std::ranges::max_element(programs, {}, [&](const Program& candidate) {
      return inspect::kernel_seconds(candidate, profile);
    });
    html = inspect::report_html(program, profile);
    text = profile.calls > 0 ? inspect::slowest_kernels(program, profile) : program.explain();
  }
  return nb::make_tuple(to_text(html), to_text(text));
}

nb::tuple time_program(const Program& program, const nb::callable& call) {
  Replay replay(call);
  return write_report({program}, inspect::take_profile([&] { replay.repeat([&] { call(); }); }));
}

/// None if the call runs no graph.
nb::object time_graphs(const nb::callable& call) {
  Replay replay(call);
  std::vector<Program> programs;
  programs.reserve(replay.runs().size());
  for (const Replay::Run& run : replay.runs()) {
    // One with no outputs only checks sizes.
    if (!run.program->graph.outputs().empty()) programs.emplace_back(run.program);
  }
  if (programs.empty()) return nb::none();
  return write_report(programs, inspect::take_profile([&] { replay.run_graphs(); }));
}

}  // namespace

void define_report(nb::module_& module) {
  module.def("with_notes", inspect::with_notes, nb::call_guard<Interruptible>());
  module.def("describe", [](const Program& program) { return write_report({program}, {}); });
  module.def("time_program", time_program);
  module.def("time_graphs", time_graphs);
}

}  // namespace supple::python
