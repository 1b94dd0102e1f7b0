// Tensors to and from NumPy and PyTorch, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "supple/program.h"

namespace supple::python {

namespace nb = nanobind;

/// Keeps a caller's array alive and in place while a call reads it.
using HeldArray = nb::ndarray<nb::ro>;

/// Views `object` through `held`. Lists, numbers and unusual arrays are converted first.
Tensor borrow_input(nb::handle object, const TensorInfo& info, HeldArray& held);

/// Text from a model, which need not be valid UTF-8.
nb::str to_text(std::string_view bytes);

/// By NumPy's name for it. Throws if there is none.
DType dtype_named(std::string_view name);
nb::dlpack::dtype to_dlpack(DType dtype);

bool is_torch_tensor(nb::handle object);

/// A NumPy array or a torch tensor that shares the tensor's memory and keeps it alive.
nb::object wrap_output(const Tensor& tensor, bool as_torch);

}  // namespace supple::python
