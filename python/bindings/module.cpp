// The `supple._core` module: a thin shell over the C++ API.
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/index_error.h"
#include "base/log.h"
#include "builder_module.h"
#include "interruptible.h"
#include "program_module.h"
#include "replay.h"
#include "report_module.h"
#include "runtime/seed.h"
#include "session_module.h"
#include "stream_module.h"
#include "supple/stats.h"
#include "torch_module.h"

namespace supple::python {
namespace {

/// Calls that PyTorch has run in our place. The GIL guards it.
std::int64_t eager_calls = 0;

nb::dict process_stats() {
  const Stats totals = stats();
  nb::dict fallbacks;
  for (const auto& [op, count] : totals.fallback_ops) fallbacks[op.c_str()] = count;
  nb::dict result;
  result["captures"] = totals.captures;
  result["concretizations"] = totals.concretizations;
  result["kernels_compiled"] = totals.kernels_compiled;
  result["kernels_launched"] = totals.kernels_launched;
  result["eager_calls"] = eager_calls;
  result["fallback_ops"] = fallbacks;
  return result;
}

/// Everything that the library throws becomes a `supple.Error`.
void translate(const std::exception_ptr& thrown, void* error_type) {
  if (!thrown) sleep_through_exit();  // What was caught is an exit unwinding this thread.
  const auto raise = [&](std::string_view message) {
    PyErr_SetObject(static_cast<PyObject*>(error_type), to_text(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    const nb::object type = nb::module_::import_("supple._core").attr("BadIndexError");
    PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
  } catch (const Error& error) {
    raise(error.what());
  } catch (const std::bad_alloc&) {
    raise("out of memory");
  } catch (const std::logic_error& error) {
    raise(strformat("internal error, please report it: {}", error.what()));
  }
}

void define(nb::module_& module) {
  module.attr("__version__") = SUPPLE_VERSION;
  const nb::handle error = PyErr_NewExceptionWithDoc(
      "supple.Error", "A bad model, a bad input or an unsupported feature.", PyExc_RuntimeError,
      nullptr);
  module.attr("Error") = error;
  module.attr("BadIndexError") = nb::steal(PyErr_NewExceptionWithDoc(
      "supple._core.BadIndexError", "An index that is out of range.",
      nb::make_tuple(error, nb::handle(PyExc_IndexError)).ptr(), nullptr));
  nb::register_exception_translator(translate, error.ptr());

  prepare_for_exit();
  define_program(module);
  define_streams(module);
  define_report(module);
  define_session(module);
  module.def("stats", process_stats, "Totals for the whole process.");
  module.def("count_eager_call", [] { ++eager_calls; });
  define_builder(module);
  define_torch(module);
  module.def("logs_to_stderr", logging_is_asked_for);
  set_log_sink([](const std::string& line) {
    const nb::gil_scoped_acquire locked;
    // Importing it takes as long as a small load, and until someone has, no logger is listening.
    if (PyDict_GetItemString(PyImport_GetModuleDict(), "logging") == nullptr &&
        !logging_is_asked_for())
      return;
    call_python([&] { nb::module_::import_("supple._log").attr("write")(to_text(line)); });
  });
  set_seed_source([] {
    const nb::gil_scoped_acquire locked;
    return nb::cast<std::int64_t>(Replay::from_outside([] {
      return call_python([] { return nb::module_::import_("supple._arrays").attr("draw_seed")(); });
    }));
  });
}

}  // namespace
}  // namespace supple::python

NB_MODULE(_core, module) { supple::python::define(module); }
