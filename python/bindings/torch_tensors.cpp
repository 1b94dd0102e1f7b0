#include "torch_tensors.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "seals.h"
#include "torch_internals.h"

namespace supple::python {
namespace {

/// What is needed of PyTorch, looked up once and never released.
struct Torch {
  Torch() {
    const nb::module_ torch = nb::module_::import_("torch");
    tensor = nb::object(torch.attr("Tensor")).release();
    parameter = nb::object(torch.attr("nn").attr("Parameter")).release();
    is_neg = nb::object(tensor.attr("is_neg")).release();
    is_conj = nb::object(tensor.attr("is_conj")).release();
    thread_count = nb::object(torch.attr("get_num_threads")).release();
    const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
    if (!capsule.is_none()) {
      exchange = static_cast<const DLPackExchangeAPI*>(
          PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
      PyErr_Clear();
    }
    if (exchange == nullptr || exchange->header.version.major != DLPACK_MAJOR_VERSION ||
        exchange->dltensor_from_py_object_no_sync == nullptr)
      fail("Supple needs PyTorch 2.11 or later, not {}",
           nb::str(torch.attr("__version__")).c_str());
  }

  nb::handle tensor;
  nb::handle parameter;
  nb::handle is_neg;
  nb::handle is_conj;
  nb::handle thread_count;
  nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  const DLPackExchangeAPI* exchange = nullptr;
};

const Torch& torch() {
  // Not a guarded static: importing may release the GIL, and two threads would then deadlock.
  static const Torch* found = nullptr;
  if (found == nullptr) found = new Torch();
  return *found;
}

std::optional<DType> dtype_of(nb::dlpack::dtype dtype) {
  // The usual dtypes are late in the list.
  for (const DType known : {DType::f32, DType::i64}) {
    if (to_dlpack(known) == dtype) return known;
  }
  const auto* found = std::ranges::find(all_dtypes, dtype, to_dlpack);
  return found == all_dtypes.end() ? std::nullopt : std::optional(*found);
}

/// Whether a flag changes the elements' values without changing the memory.
bool is_lazy(nb::handle tensor) {
  static std::vector<std::uint64_t> plain_keys;
  const std::optional<std::uint64_t> keys = dispatch_keys(tensor);
  if (keys && std::ranges::count(plain_keys, *keys) > 0) return false;
  if (torch().is_neg(tensor).is(Py_True) || torch().is_conj(tensor).is(Py_True)) return true;
  if (keys) plain_keys.push_back(*keys);
  return false;
}

DLDataType dlpack_dtype(DType dtype) { return std::bit_cast<DLDataType>(to_dlpack(dtype)); }

DLDevice dlpack_device(Device device) {
  return {device.is_gpu() ? kDLCUDA : kDLCPU, device.ordinal};
}

/// Releases a vector of bytes that PyTorch has allocated.
struct TorchBytes {
  void operator()(void* /*data*/) const { exported->deleter(exported); }

  DLManagedTensorVersioned* exported;
};

/// What PyTorch keeps behind a tensor that it exports starts with its `_cdata`.
void* impl_behind(const DLManagedTensorVersioned& exported) {
  return *static_cast<void**>(exported.manager_ctx);
}

/// `torch._C._wrap_tensor_impl`, if it and `impl_behind` work, and otherwise null.
nb::handle find_wrapper() {
  const nb::object probe =
      nb::module_::import_("supple._torch.internals").attr("allocate_on")("cpu");
  DLManagedTensorVersioned* exported = nullptr;
  if (torch().exchange->managed_tensor_from_py_object_no_sync(probe.ptr(), &exported) != 0)
    nb::raise_python_error();
  const bool is_found = reinterpret_cast<std::uintptr_t>(impl_behind(*exported)) ==
                        nb::cast<std::uintptr_t>(probe.attr("_cdata"));
  exported->deleter(exported);
  nb::object wrap = nb::getattr(nb::module_::import_("torch._C"), "_wrap_tensor_impl", nb::none());
  return is_found && !wrap.is_none() ? wrap.release() : nb::handle();
}

/// Gives `result` the very storage that PyTorch allocated for `tensor`. Returns false if there is
/// none, or no short cut to it.
bool adopt_storage(nb::handle result, const Tensor& tensor) {
  // Not a guarded static: importing may release the GIL, and two threads would then deadlock.
  static std::optional<nb::handle> wrap;
  if (!wrap) wrap = find_wrapper();
  const TorchBytes* bytes = std::get_deleter<TorchBytes>(tensor.owner());
  if (!*wrap || bytes == nullptr || bytes->exported->dl_tensor.data != tensor.data()) return false;
  const nb::object own = (*wrap)(nb::capsule(impl_behind(*bytes->exported)));
  result.attr("set_")(own.attr("untyped_storage")(), 0, result.attr("shape"),
                      result.attr("stride")());
  return true;
}

std::shared_ptr<void> allocate_with_torch(Device device, std::int64_t bytes) {
  DLTensor like{.device = dlpack_device(device),
                .ndim = 1,
                .dtype = dlpack_dtype(DType::u8),
                .shape = &bytes};
  DLManagedTensorVersioned* made = nullptr;
  std::string reason;
  const auto report = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (torch().exchange->managed_tensor_allocator(&like, &made, &reason, report) != 0)
    fail("cannot allocate {} bytes on {}: {}", bytes, device, reason);
  return {static_cast<std::byte*>(made->dl_tensor.data) + made->dl_tensor.byte_offset,
          TorchBytes{made}};
}

struct Exported {
  DLManagedTensorVersioned managed;
  Tensor tensor;
};

}  // namespace

bool is_plain_tensor(nb::handle object) {
  return object.type().is(torch().tensor) || is_parameter(object);
}

bool is_parameter(nb::handle object) { return object.type().is(torch().parameter); }

bool requires_grad(nb::handle tensor) {
  return nb::getattr(tensor, torch().requires_grad).is(Py_True);
}

int torch_thread_count() {
  const std::optional<int> count = quick_thread_count();
  return count ? *count : nb::cast<int>(torch().thread_count());
}

bool look_at(nb::handle object, DLTensor& view) {
  if (!is_plain_tensor(object)) return false;
  // DLPack asks for a writable pointer, which clears the mark, though we only read.
  const bool is_sealed = seal_on(object) != nullptr;
  if (torch().exchange->dltensor_from_py_object_no_sync(object.ptr(), &view) != 0) {
    PyErr_Clear();
    return false;
  }
  if (is_sealed) mark(object);
  return (view.device.device_type == kDLCPU || view.device.device_type == kDLCUDA) &&
         view.ndim < static_cast<int>(max_rank) && !is_lazy(object);
}

Device device_of(const DLTensor& view) {
  return view.device.device_type == kDLCUDA ? Device{Device::Kind::cuda, view.device.device_id}
                                            : Device();
}

void follow_torch(Device gpu, std::optional<ScopedStream>& scope) {
  void* stream = nullptr;
  if (torch().exchange->current_work_stream(kDLCUDA, gpu.ordinal, &stream) != 0)
    nb::raise_python_error();
  scope.emplace(stream, allocate_with_torch);
}

Tensor borrow(const DLTensor& view) {
  Dims shape(std::span(view.shape, view.ndim));
  const std::span given_strides(view.strides, view.ndim);
  std::byte* const data = static_cast<std::byte*>(view.data) + view.byte_offset;
  const std::optional<DType> dtype = dtype_of(element_type(view));
  if (!dtype) {
    Dims strides;
    const std::int64_t width = view.dtype.bits * view.dtype.lanes / 8;
    for (const std::int64_t stride : given_strides) strides.push_back(stride * width);
    shape.push_back(width);
    strides.push_back(1);
    return Tensor::borrow(DType::u8, shape, data, {}, device_of(view)).view(shape, strides);
  }
  Tensor tensor = Tensor::borrow(*dtype, shape, data, {}, device_of(view));
  if (!std::ranges::equal(tensor.strides(), given_strides))
    tensor = tensor.view(shape, Dims(given_strides));
  return tensor;
}

Tensor share(nb::handle object) {
  // The detached tensor keeps the memory even if the original is given other data.
  const nb::object detached = object.attr("detach")();
  DLTensor view{};
  if (!look_at(detached, view))
    fail("{} is not a dense CPU or CUDA tensor", nb::repr(object.type()).c_str());
  const Tensor seen = borrow(view);
  return Tensor::borrow(seen.dtype(), seen.shape(), seen.data(), keep(detached), seen.device())
      .view(seen.shape(), seen.strides());
}

nb::object to_torch(const Tensor& tensor) {
  auto* exported = new Exported{.tensor = tensor};
  exported->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  };
  exported->managed.dl_tensor = {
      .data = tensor.data(),
      .device = dlpack_device(tensor.device()),
      .ndim = static_cast<std::int32_t>(tensor.rank()),
      .dtype = dlpack_dtype(tensor.dtype()),
      .shape = const_cast<std::int64_t*>(exported->tensor.shape().begin()),
      .strides = const_cast<std::int64_t*>(exported->tensor.strides().begin())};
  void* object = nullptr;
  if (torch().exchange->managed_tensor_to_py_object_no_sync(&exported->managed, &object) != 0)
    nb::raise_python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object to_torch_result(const Tensor& tensor) {
  nb::object result = to_torch(tensor);
  // `record_stream` does nothing for memory that PyTorch has only been lent.
  const bool is_owned = tensor.device().is_gpu() ? adopt_storage(result, tensor)
                                                 : allow_resizing(result, tensor.device());
  return is_owned ? result : result.attr("clone")();
}

std::uint64_t stride_order(const DLTensor& view) {
  if (view.ndim < 2) return 0;
  std::array<int, max_rank> places{};
  int count = 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != 0) places[count++] = axis;
  }
  std::array<int, max_rank> order{};
  std::iota(order.begin(), order.end(), 0);
  // Of two axes with one stride, PyTorch takes the longer for the outer.
  const auto step = [&](int axis) { return std::pair(view.strides[axis], view.shape[axis]); };
  if (!std::ranges::is_sorted(std::span(places).first(count), std::greater<>(), step)) {
    // Axes of size 1 are sorted too, as they are in the memory format that gave them their strides.
    count = 0;
    for (int axis = 0; axis < view.ndim; ++axis) {
      if (view.strides[axis] != 0) places[count++] = axis;
    }
    std::array<int, max_rank> sorted = places;
    std::ranges::stable_sort(std::span(sorted).first(count), std::greater<>(), step);
    for (int i = 0; i < count; ++i) order[places[i]] = sorted[i];
  }
  std::uint64_t packed = 0;
  for (int axis = view.ndim - 1; axis >= 0; --axis) packed = packed << 4 | order[axis];
  return packed;
}

std::shared_ptr<const nb::object> keep(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* kept) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire locked;
            delete kept;
          }};
}

}  // namespace supple::python
