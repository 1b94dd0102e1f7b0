// What `supple.onnxruntime` needs beyond a program.
#pragma once

#include <nanobind/nanobind.h>

namespace supple::python {

void define_session(nanobind::module_& module);

}  // namespace supple::python
