// `supple._core.build`, which serves `supple.build`.
#pragma once

#include "arrays.h"

namespace supple::python {

void define_builder(nb::module_& parent);

}  // namespace supple::python
