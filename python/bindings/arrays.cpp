#include "arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "base/fail.h"
#include "interruptible.h"
#include "torch_tensors.h"

namespace supple::python {
namespace {

template <class... Arguments>
nb::object call_helper(const char* name, const Arguments&... arguments) {
  return call_python(
      [&] { return nb::module_::import_("supple._arrays").attr(name)(arguments...); });
}

Dims dims_of(const std::int64_t* values, std::size_t count) {
  return Dims(std::span(values, count));
}

bool is_numpy_array(nb::handle object) {
  static const nb::handle array_type =
      nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return object.type().is(array_type);
}

}  // namespace

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(all_dtypes, name, long_name);
  if (found == all_dtypes.end()) {
    fail("there is no dtype {}; there are: {}", quote(name),
         join(all_dtypes, ", ", [](DType dtype) { return long_name(dtype); }));
  }
  return *found;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_float(dtype) ? Code::Float : Code::Int;
  if (dtype == DType::boolean) code = Code::Bool;
  if (dtype == DType::u8) code = Code::UInt;
  if (dtype == DType::bf16) code = Code::Bfloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

bool is_torch_tensor(nb::handle object) {
  if (is_numpy_array(object)) return false;
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  return torch.is_valid() && !torch.is_none() && nb::isinstance(object, torch.attr("Tensor"));
}

Tensor borrow_input(nb::handle object, const TensorInfo& info, HeldArray& held) {
  // The usual case is a plain NumPy array of the right dtype, and runs no Python.
  const bool is_ready = is_numpy_array(object) && nb::try_cast(object, held, false) &&
                        held.dtype() == to_dlpack(info.dtype);
  DType dtype = info.dtype;
  if (!is_ready) {
    const auto prepared = nb::cast<nb::tuple>(
        call_helper("prepare_input", object, to_text(info.name), long_name(info.dtype)));
    const auto name = nb::cast<std::string>(prepared[1]);
    const auto* found = std::ranges::find(all_dtypes, name, long_name);
    if (found != all_dtypes.end() && is_torch_tensor(object) && object.attr("is_cuda").is(Py_True))
      return share(prepared[0]);
    if (found == all_dtypes.end() || !nb::try_cast(prepared[0], held, false)) {
      fail("input {} should be {}, but its dtype is {}", quote(info.name), long_name(info.dtype),
           name);
    }
    dtype = *found;
  }
  return at_place([&] { return "input " + quote(info.name); },
                  [&] {
                    const Dims shape = dims_of(held.shape_ptr(), held.ndim());
                    return Tensor::borrow(dtype, shape, held.data())
                        .view(shape, dims_of(held.stride_ptr(), held.ndim()));
                  });
}

nb::object wrap_output(const Tensor& tensor, bool as_torch) {
  if (as_torch || tensor.device().is_gpu()) return to_torch_result(tensor);
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(tensor.owner()),
                          [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  std::array<std::size_t, max_rank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  const auto array = [&](DType dtype) {
    return nb::ndarray<nb::numpy>(tensor.data(), tensor.rank(), shape.data(), owner, nullptr,
                                  to_dlpack(dtype), nb::device::cpu::value)
        .cast();
  };
  if (tensor.dtype() == DType::bf16) return call_helper("bits_as_bfloat16", array(DType::i16));
  return array(tensor.dtype());
}

nb::str to_text(std::string_view bytes) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

}  // namespace supple::python
