// `Program` and `load`.
#pragma once

#include <nanobind/nanobind.h>

namespace supple::python {

void define_program(nanobind::module_& module);

}  // namespace supple::python
