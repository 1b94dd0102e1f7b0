// `Program` and `load`.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "supple/program.h"

namespace supple::python {

/// Puts each named argument at the position of its input, which must be empty.
void place_named(const Program& program, const nanobind::kwargs& named,
                 std::span<nanobind::handle> objects);

void define_program(nanobind::module_& module);

}  // namespace supple::python
