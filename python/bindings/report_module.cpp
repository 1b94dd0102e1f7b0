#include "report_module.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "inspect/report.h"
#include "inspect/survey.h"
#include "interruptible.h"

namespace supple::python {
namespace {

/// The page and the text for the program in which `call` spends the most time, or for the first.
nb::tuple make_report(const std::vector<Program>& programs,
                      const std::optional<nb::callable>& call) {
  const inspect::Profile profile =
      call ? inspect::take_profile([&] { (*call)(); }) : inspect::Profile();
  std::string html;
  std::string text;
  {
    const Interruptible work;
    const Program& program = *std::ranges::max_element(programs, {}, [&](const Program& candidate) {
      return inspect::kernel_seconds(candidate, profile);
    });
    html = inspect::report_html(program, profile);
    text = call ? inspect::slowest_kernels(program, profile) : program.explain();
  }
  return nb::make_tuple(to_text(html), to_text(text));
}

}  // namespace

void define_report(nb::module_& module) {
  module.def("with_notes", inspect::with_notes, nb::call_guard<Interruptible>());
  module.def("report", make_report, nb::arg(), nb::arg().none());
}

}  // namespace supple::python
