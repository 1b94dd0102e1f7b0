#include "program_module.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory_resource>

#include "arrays.h"
#include "base/fail.h"
#include "interruptible.h"
#include "labelled.h"
#include "passes/pipeline.h"
#include "supple/supple.h"
#include "torch_tensors.h"

namespace supple::python {
namespace {

using namespace nb::literals;

/// One object for each input, in order, from positional and named arguments.
void match_arguments(const Program& program, const nb::args& positional, const nb::kwargs& named,
                     std::span<nb::handle> objects) {
  const auto names = [&] {
    return join(program.inputs(), ", ", [](const TensorInfo& input) { return quote(input.name); });
  };
  if (positional.size() > objects.size()) {
    fail("the program takes {} inputs ({}), but was given {}", objects.size(), names(),
         positional.size());
  }
  for (size_t i = 0; i < positional.size(); ++i) objects[i] = positional[i];
  place_named(program, named, objects);
  for (size_t i = 0; i < objects.size(); ++i) {
    if (!objects[i].is_valid())
      fail("input {} is missing; the program takes {}", quote(program.inputs()[i].name), names());
  }
}

/// The optional inputs that a call names, in the model's order.
std::vector<std::string> named_optional_inputs(const Program& program, const nb::kwargs& named) {
  std::vector<std::string> names = program.optional_inputs();
  std::erase_if(names, [&](const std::string& name) { return !named.contains(to_text(name)); });
  return names;
}

nb::object call_exactly(const Program& program, const nb::args& positional,
                        const nb::kwargs& named) {
  std::array<std::byte, 8192> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  const size_t count = program.inputs().size();
  std::pmr::vector<nb::handle> objects(count, &memory);
  std::pmr::vector<HeldArray> held(count, HeldArray(), &memory);
  std::pmr::vector<Tensor> inputs(count, &memory);
  std::pmr::vector<Tensor> outputs(program.outputs().size(), &memory);

  match_arguments(program, positional, named, objects);
  CallStrings strings;
  for (size_t i = 0; i < count; ++i) {
    const TensorInfo& info = program.inputs()[i];
    inputs[i] =
        info.strings ? strings.encode(objects[i], info) : borrow_input(objects[i], info, held[i]);
  }
  std::optional<ScopedStream> stream;
  if (program.device().is_gpu()) {
    for (size_t i = 0; i < count; ++i) {
      if (!inputs[i].device().is_gpu()) continue;
      if (inputs[i].device() != program.device())
        fail("input {} is on {}, and the program on {}", quote(program.inputs()[i].name),
             inputs[i].device(), program.device());
      if (!stream) follow_torch(program.device(), stream);
    }
  }
  {
    const Interruptible work;
    program.run(inputs, outputs);
  }
  const bool as_torch = std::ranges::any_of(objects, is_torch_tensor);
  const auto result = [&](size_t i) {
    const TensorInfo& info = program.outputs()[i];
    if (info.strings) return strings.decode(outputs[i], info);
    return info.keys.empty() ? wrap_output(outputs[i], as_torch) : as_maps(outputs[i], info);
  };
  if (outputs.size() == 1) return result(0);
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) results.append(result(i));
  return nb::tuple(results);
}

nb::object call(const Program& program, const nb::args& positional, const nb::kwargs& named) {
  if (positional.size() + named.size() <= program.inputs().size())
    return call_exactly(program, positional, named);
  const std::vector<std::string> names = named_optional_inputs(program, named);
  const Program wider = [&] {
    const Interruptible work;
    return program.with_inputs(names);
  }();
  return call_exactly(wider, positional, named);
}

nb::dict metadata_of(const Program& program) {
  nb::dict entries;
  for (const auto& [key, value] : program.metadata()) entries[to_text(key)] = to_text(value);
  return entries;
}

nb::str explain(const Program& program) {
  std::string text;
  {
    const Interruptible work;  // A save holds the program's lock, and asks for the GIL.
    text = program.explain();
  }
  return to_text(text);
}

/// A `.supple` file, the threads, the device, and then each disabled pass.
nb::tuple pickle(const Program& program) {
  std::string bytes;
  {
    const Interruptible work;
    bytes = program.serialize();
  }
  const Options options = program.options();
  return nb::tuple(
      nb::make_tuple(nb::bytes(bytes.data(), bytes.size()), options.threads, options.device) +
      nb::tuple(nb::cast(options.disabled_passes)));
}

void unpickle(Program& program, const nb::tuple& state) {
  if (state.size() < 3) fail("this is not the state of a pickled program");
  const auto bytes = nb::cast<nb::bytes>(state[0]);
  Options options{nb::cast<int>(state[1]), nb::cast<std::string>(state[2])};
  for (size_t i = 3; i < state.size(); ++i)
    options.disabled_passes.push_back(nb::cast<std::string>(state[i]));
  const std::string_view contents(bytes.c_str(), bytes.size());
  const Interruptible work;
  new (&program) Program(deserialize(contents, options));
}

nb::tuple declared_shape(const TensorInfo& info) {
  nb::list sizes;
  for (const TensorInfo::Size& size : info.shape) {
    const auto* name = std::get_if<std::string>(&size);
    sizes.append(name != nullptr ? nb::object(to_text(*name))
                                 : nb::int_(std::get<std::int64_t>(size)));
  }
  return nb::tuple(sizes);
}

}  // namespace

void place_named(const Program& program, const nb::kwargs& named, std::span<nb::handle> objects) {
  for (const auto& [key, value] : named) {
    std::string name;
    if (!nb::try_cast(key, name)) name = nb::repr(key).c_str();
    nb::handle& object = objects[program.input_position(name)];
    if (object.is_valid()) fail("input {} is given twice", quote(name));
    object = value;
  }
}

void define_program(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output of a program.")
      .def_prop_ro(
          "name", [](const TensorInfo& info) { return to_text(info.name); }, "As the model has it.")
      .def_prop_ro(
          "dtype",
          [](const TensorInfo& info) {
            return to_text(info.strings ? "str" : long_name(info.dtype));
          },
          "NumPy's name for it, such as 'float32' or 'str'.")
      .def_prop_ro("keys", map_keys, "If it is a list of dicts, their keys; otherwise None.")
      .def_prop_ro("shape", declared_shape,
                   "Fixed sizes as ints, and names or formulas as strings.")
      .def("__repr__", [](const TensorInfo& info) { return to_text(to_string(info)); });

  nb::class_<Program>(module, "Program", "A model compiled once, to run on any shape.")
      .def("__call__", call,
           "Run on arrays, given in order or by name. One output is an array, several a tuple.")
      .def_prop_ro(
          "device", [](const Program& program) { return to_string(program.device()); },
          "Such as 'cpu' or 'cuda:0'.")
      .def_prop_ro("inputs", &Program::inputs, nb::rv_policy::copy, "What a call takes, in order.")
      .def_prop_ro("outputs", &Program::outputs, nb::rv_policy::copy,
                   "What a call gives, in order.")
      .def_prop_ro("metadata", metadata_of, "The key-value metadata of an ONNX model.")
      .def("with_outputs", &Program::with_outputs, "names"_a, nb::call_guard<Interruptible>(),
           "Compile a program that computes only these outputs, and shares the weights.")
      .def("explain", explain, "The kernels, what each fused, and memory as a formula.")
      .def(
          "save",
          [](const Program& program, const std::filesystem::path& path, int opset,
             std::vector<std::string> targets) { program.save(path, {opset, std::move(targets)}); },
          "path"_a, nb::kw_only(), "opset"_a = SaveOptions().opset,
          "targets"_a = std::vector<std::string>(), nb::call_guard<Interruptible>(),
          "Write an .onnx, .mlir or .sir file, or a .supple file with code for `targets`.")
      .def("release_memory", &Program::release_memory,
           "Free the working memory that is kept between calls.")
      .def("_repr_html_",
           [](nb::handle program) {
             return nb::module_::import_("supple").attr("report")(program).attr("_repr_html_")();
           })
      // A program never changes, so a copy shares all of it.
      .def("__copy__", [](const Program& program) { return program; })
      .def("__deepcopy__", [](const Program& program, nb::handle /*memo*/) { return program; })
      .def("__getstate__", pickle)
      .def("__setstate__", unpickle)
      .def("__repr__", [](const Program& program) {
        return to_text(strformat("<supple.Program ({}) -> ({})>", join(program.inputs()),
                                 join(program.outputs())));
      });

  module.def(
      "load",
      [](const std::filesystem::path& path, int threads, std::string precision, bool unread_padding,
         std::string device, std::vector<std::string> disabled) {
        return load(path, {threads, std::move(device), std::move(disabled), std::move(precision),
                           unread_padding});
      },
      nb::call_guard<Interruptible>());
  module.def("load_bytes", [](const nb::bytes& bytes, int threads, std::string precision,
                              bool unread_padding, std::string device,
                              std::vector<std::string> disabled, const std::string& folder) {
    const std::string_view contents(bytes.c_str(), bytes.size());
    const Interruptible work;
    return load_bytes(
        contents,
        {threads, std::move(device), std::move(disabled), std::move(precision), unread_padding},
        folder);
  });
  module.def("check_precision", [](const std::string& name) { parse_precision(name); });
}

}  // namespace supple::python
