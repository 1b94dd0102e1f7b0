#include "session_module.h"

#include <nanobind/stl/filesystem.h>

#include "arrays.h"
#include "base/fail.h"
#include "base/thread_pool.h"
#include "driver/compile.h"
#include "driver/model_file.h"
#include "formats/onnx/import.h"
#include "interruptible.h"

namespace supple::python {
namespace {

struct StopFlag {
  std::atomic<bool> is_set = false;
};

/// A list of ints, names and Nones, or None if the file gives no rank.
nb::object stated_shape(const onnx::StatedValue& value) {
  if (!value.shape) return nb::none();
  nb::list sizes;
  for (const TensorInfo::Size& size : *value.shape) {
    if (const auto* name = std::get_if<std::string>(&size)) {
      sizes.append(name->empty() ? nb::none() : nb::object(to_text(*name)));
    } else {
      sizes.append(std::get<std::int64_t>(size));
    }
  }
  return sizes;
}

nb::list stated_values(const std::vector<onnx::StatedValue>& values) {
  nb::list list;
  for (const onnx::StatedValue& value : values)
    list.append(nb::make_tuple(to_text(value.name), to_text(value.type), stated_shape(value)));
  return list;
}

/// Whether `load` would take the model for anything but ONNX.
bool is_other_format(nb::handle model) {
  Format format = Format::other;
  if (nb::bytes bytes; nb::try_cast(model, bytes)) {
    format = format_of_bytes({bytes.c_str(), bytes.size()});
  } else {
    format = format_to_read(nb::cast<std::filesystem::path>(model));
  }
  return format != Format::onnx && format != Format::other;
}

nb::dict describe_onnx(const Program& program) {
  const std::optional<onnx::Description>& description = program.state()->metadata.description;
  if (!description) fail("the program was not read from ONNX");
  nb::dict fields;
  for (const auto& [name, text] : description->texts) fields[name.c_str()] = to_text(text);
  if (description->version) fields["version"] = *description->version;
  fields["inputs"] = stated_values(description->inputs);
  fields["outputs"] = stated_values(description->outputs);
  fields["optional_inputs"] = stated_values(description->optional_inputs);
  return fields;
}

}  // namespace

void define_session(nb::module_& module) {
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& flag) { return flag.is_set.load(); },
          [](StopFlag& flag, bool value) { flag.is_set = value; })
      .def("watch", [](const StopFlag& flag, const nb::callable& work) {
        const ScopedStopFlag watching(flag.is_set);
        return call_python([&] { return work(); });
      });
  module.def("is_other_format", is_other_format);
  module.def("describe_onnx", describe_onnx);
  module.def("has_external_data", [](const nb::bytes& model) {
    return onnx::has_external_data({model.c_str(), model.size()});
  });
  module.attr("max_threads") = max_threads;
}

}  // namespace supple::python
