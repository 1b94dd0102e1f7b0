// `Program.carry`, and the streams that it gives.
#pragma once

#include <nanobind/nanobind.h>

namespace supple::python {

/// `Program` must be defined already.
void define_streams(nanobind::module_& module);

}  // namespace supple::python
