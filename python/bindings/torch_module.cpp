#include "torch_module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/counters.h"
#include "dict_versions.h"
#include "fixed_layouts.h"
#include "guard.h"
#include "interruptible.h"
#include "runner.h"
#include "runtime/workspace.h"

namespace supple::python {
namespace {

using Outcome = Runner::Outcome;

nb::list as_list(std::span<const nb::object> objects) {
  nb::list list;
  for (const nb::object& object : objects) list.append(object);
  return list;
}

/// It takes the objects over.
nb::object into_tuple(std::span<nb::object> objects) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(objects)));
  for (Py_ssize_t i = 0; i < std::ssize(objects); ++i)
    PyTuple_SetItem(tuple.ptr(), i, objects[i].release().ptr());
  return tuple;
}

nb::list inputs_of(const Leaves& leaves) {
  nb::list inputs;
  for (const CallInput& input : leaves.inputs) inputs.append(input.object);
  return inputs;
}

/// One trace of a function, with the test of whether it serves a call. Like its guard, it borrows
/// what it is made from.
class Capture {
 public:
  /// `finish` makes the result from the runner's outputs, inputs and the arguments' containers. In
  /// its place, `tuple` gives all the outputs and None gives the only one.
  Capture(nb::handle description, Runner& runner, nb::handle finish)
      : guard_(description), runner_(runner), finish_(finish) {
    guard_.set_storage_use(runner.imported().storage_use);
  }

  Outcome attempt(nb::handle args, nb::handle kwargs, Misfit misfit, nb::object& result) {
    std::array<std::byte, 8192> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Leaves leaves(&memory);
    if (!guard_.matches(args, kwargs, leaves)) return Outcome::misfit;
    std::pmr::vector<nb::object> outputs(&memory);
    const Outcome outcome = runner_.run(leaves.inputs, outputs, misfit);
    if (outcome != Outcome::done) return outcome;
    ++calls_;
    if (finish_.is_none()) {
      result = std::move(outputs[0]);
    } else if (finish_.is(reinterpret_cast<PyObject*>(&PyTuple_Type))) {
      result = into_tuple(outputs);
    } else {
      result = call_python(
          [&] { return finish_(as_list(outputs), inputs_of(leaves), as_list(leaves.containers)); });
    }
    return outcome;
  }

  /// For a call that `attempt` has declined: the mismatch's part, position, key and what was found.
  /// If the guard does match, the last two are the runner's reason and the inputs.
  /// What is absent is given as `absent`.
  nb::tuple why_declined(const nb::tuple& args, const nb::dict& kwargs, nb::handle absent) {
    Leaves leaves(std::pmr::get_default_resource());
    Mismatch& mismatch = leaves.mismatch;
    if (guard_.matches(args, kwargs, leaves))
      mismatch = {.key = to_text(runner_.why_declined(leaves.inputs)), .found = inputs_of(leaves)};
    const auto or_absent = [&](nb::handle object) { return object.is_valid() ? object : absent; };
    return nb::make_tuple(static_cast<int>(mismatch.part), mismatch.position,
                          or_absent(mismatch.key), or_absent(mismatch.found));
  }

  /// How many it has served.
  size_t calls() const { return calls_; }

 private:
  size_t calls_ = 0;
  Guard guard_;
  Runner& runner_;
  nb::handle finish_;
};

/// A callable that tries the tuple `self._captures` in turn, and then `self._miss(args, kwargs)`.
struct Dispatcher {};

/// A function that raises the exception in Python, as the module's translators would.
nb::object raiser_of(std::exception_ptr thrown) {
  return nb::cpp_function([thrown = std::move(thrown)] { std::rethrow_exception(thrown); });
}

nb::object dispatch(nb::handle self, nb::handle args, nb::handle kwargs) {
  static const nb::handle name = PyUnicode_InternFromString("_captures");
  const auto ask_python = [&](const char* method, const auto&... more) {
    const nb::object keywords = kwargs.is_valid() ? nb::borrow(kwargs) : nb::dict();
    return call_python([&] { return self.attr(method)(args, keywords, more...); });
  };
  for (const nb::handle capture : nb::borrow<nb::tuple>(nb::getattr(self, name))) {
    nb::object result;
    Outcome outcome = Outcome::misfit;
    nb::object raise;
    try {
      outcome = nb::inst_ptr<Capture>(capture)->attempt(args, kwargs, Misfit::decline, result);
    } catch (const std::exception&) {
      raise = raiser_of(std::current_exception());
    }
    if (outcome == Outcome::done) return result;
    if (raise.is_valid()) return ask_python("_after_raising", raise);
    if (outcome == Outcome::overlap) return ask_python("_overlap");
  }
  return ask_python("_miss");
}

/// The type's own call slot, which spares each call the matching of overloads.
PyObject* call_dispatcher(PyObject* self, PyObject* args, PyObject* kwargs) {
  try {
    return dispatch(self, args, kwargs).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const abi::__forced_unwind&) {
    sleep_through_exit();
  } catch (...) {
    PyObject_CallNoArgs(raiser_of(std::current_exception()).ptr());
  }
  return nullptr;
}

nb::list run_all(Runner& runner, const nb::list& given) {
  std::vector<CallInput> inputs;
  inputs.reserve(given.size());
  for (const nb::handle input : given) inputs.push_back({nb::borrow(input)});
  std::pmr::vector<nb::object> outputs;
  if (runner.run(inputs, outputs, Misfit::raise) == Outcome::overlap)
    fail("an input that the graph changes shares memory with another");
  return as_list(outputs);
}

/// None if the runner declines. It raises `BufferError` for inputs that no trace would serve: those
/// that overlap one that is written to, and those with gaps if the graph reads their storage.
nb::object attempt_all(Runner& runner, const nb::tuple& given) {
  std::array<std::byte, 8192> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<CallInput> inputs(&memory);
  inputs.reserve(given.size());
  for (const nb::handle input : given) inputs.push_back({nb::borrow(input)});
  const auto lies_as_traced = [&](CallInput& input) {
    return !is_plain_tensor(input.object) || lies_densely(input, runner.imported().storage_use);
  };
  std::pmr::vector<nb::object> outputs(&memory);
  const Outcome outcome = std::ranges::all_of(inputs, lies_as_traced)
                              ? runner.run(inputs, outputs, Misfit::decline)
                              : Outcome::overlap;
  if (outcome == Outcome::overlap) throw nb::buffer_error("the inputs lie as no trace has them");
  return outcome == Outcome::done ? into_tuple(outputs) : nb::none();
}

nb::tuple export_program(const std::string& json, const nb::callable& hosts,
                         const nb::dict& constants, const nb::list& examples, int threads,
                         const std::string& precision, bool unread_padding) {
  aten::ImportOptions options;
  for (const auto& [name, tensor] : constants) {
    const Tensor weight = share(tensor);
    std::optional<ScopedStream> stream;
    if (weight.device().is_gpu()) follow_torch(weight.device(), stream);
    options.constants[nb::cast<std::string>(name)] = to_device(weight, {}).clone();
  }
  aten::Imported imported = import_captured(json, hosts, std::move(options));
  if (!imported.changed_inputs.empty()) {
    fail("the model changes {} in place, and a program changes nothing; use supple.compile",
         quote(imported.changed_inputs[0]));
  }
  std::vector<Tensor> inputs;
  for (const nb::handle example : examples) inputs.push_back(share(example));
  std::shared_ptr<Program::State> state;
  {
    const Interruptible work;
    state = compile(std::move(imported.graph),
                    Settings({.threads = threads,
                              .device = to_string(device_of(imported)),
                              .precision = precision,
                              .unread_padding = unread_padding}),
                    "exported graph");
  }
  // A trace declares every size dynamic, so the signature shows those that the model fixes.
  for (size_t i = 0; i < state->inputs.size(); ++i) {
    const Shape& shape = state->graph.inputs()[i].value.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) state->inputs[i].shape[axis] = shape[axis].constant();
    }
  }
  // A trace may hold for all sizes but those of its own example, if some are 0 or 1.
  state->routine->check_fit(inputs);
  ++counters().captures;
  return nb::make_tuple(Program(state), imported.host_ops);
}

nb::list stride_order_of(nb::handle tensor) {
  DLTensor view{};
  if (!look_at(tensor, view))
    fail("it is not a dense CPU or CUDA tensor that holds its own values");
  nb::list axes;
  for (int place = 0; place < view.ndim; ++place) axes.append(axis_at(stride_order(view), place));
  return axes;
}

}  // namespace

void define_torch(nb::module_& module) {
  // Dynamo keeps compiled graphs until the process ends.
  nb::set_leak_warnings(false);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const std::string&, const nb::callable&, int, int, const std::string&, bool>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg("threads") = 0, nb::arg("precision") = "",
           nb::arg("unread_padding") = false)
      .def("run", run_all)
      .def("attempt", attempt_all)
      .def("set_replaced_inputs", &Runner::set_replaced_inputs)
      .def("explain", [](const Runner& runner) { return to_text(runner.explain()); })
      .def_prop_ro("program",
                   [](const Runner& runner) {
                     return runner.current() ? nb::cast(Program(runner.current())) : nb::none();
                   })
      .def_prop_ro("host_ops", [](const Runner& runner) { return runner.imported().host_ops; });
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<nb::handle, Runner&, nb::handle>(), nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("calls", &Capture::calls)
      .def("why_declined", &Capture::why_declined)
      .def("attempt",
           [](Capture& capture, const nb::tuple& args, const nb::dict& kwargs, bool raises) {
             nb::object result = nb::none();
             const Outcome outcome =
                 capture.attempt(args, kwargs, raises ? Misfit::raise : Misfit::decline, result);
             return nb::make_tuple(static_cast<int>(outcome), result);
           });
  static std::array slots = {PyType_Slot{Py_tp_call, reinterpret_cast<void*>(call_dispatcher)},
                             PyType_Slot{0, nullptr}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots.data())).def(nb::init<>());

  module.def("export_program", export_program);
  module.def("is_native", aten::is_native);
  module.def("dict_version", [](const nb::dict& dict) {
    const std::uint64_t* version = version_of_dict(dict);
    return version == nullptr ? 0 : *version;
  });
  module.def("stride_order", stride_order_of);
  module.def("release_memory", [] {
    Workspace::release();
    release_training_memory();
  });
  module.def("refresh", WeightWatch::refresh_all);
  module.def("count_capture", [] { ++counters().captures; });
  module.def("count_fallback", count_fallback);
}

}  // namespace supple::python
