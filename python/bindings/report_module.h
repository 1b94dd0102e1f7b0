// What `supple.report` needs.
#pragma once

#include <nanobind/nanobind.h>

namespace supple::python {

void define_report(nanobind::module_& module);

}  // namespace supple::python
