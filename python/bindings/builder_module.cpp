#include "builder_module.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "supple/builder.h"

namespace supple::python {

void define_builder(nb::module_& parent) {
  using build::Function;
  using build::Value;
  nb::module_ module = parent.def_submodule("build");
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& value) { return long_name(value.dtype()); })
      .def_prop_ro("shape", &Value::shape);
  nb::class_<Function>(module, "Function")
      .def(nb::init<>())
      .def("input",
           [](Function& function, const std::string& name, std::string_view dtype,
              const std::vector<build::Size>& shape) {
             return function.input(name, dtype_named(dtype), shape);
           })
      .def("constant",
           [](Function& function, nb::handle array, std::string_view dtype) {
             HeldArray held;
             return function.constant(borrow_input(array, {"constant", dtype_named(dtype)}, held));
           })
      .def("size", &Function::size)
      .def("iota", &Function::iota)
      .def("compile", [](const Function& function, const build::Values& outputs, int threads) {
        return function.compile(outputs, {.threads = threads});
      });
  module.def("integer", [](std::int64_t number) { return Value(number); });
  module.def("real", [](double number) { return Value(number); });
  module.def("cast", [](const Value& x, std::string_view dtype) {
    return build::cast(x, dtype_named(dtype));
  });
  module.def("apply", build::apply);
  module.def("matmul", build::matmul);
  module.def("reduce", build::reduce);
  module.def("reshape", build::reshape);
  module.def("permute", build::permute);
  module.def("slice", build::slice);
  module.def("cat", build::cat);
  module.def("take", build::take);
  module.def("branch", build::branch);
  module.def("loop", build::loop);
}

}  // namespace supple::python
