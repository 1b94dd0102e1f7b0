// The part of `supple._core` that serves `supple._torch`.
#pragma once

#include "arrays.h"

namespace supple::python {

void define_torch(nb::module_& module);

}  // namespace supple::python
