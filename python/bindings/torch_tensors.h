// PyTorch's tensors on the warm path. Nothing here links PyTorch, and all of it needs the GIL.
#pragma once

#include <dlpack/dlpack.h>

#include <bit>
#include <optional>

#include "arrays.h"
#include "supple/gpu.h"

namespace supple::python {

/// Whether it is a tensor or a parameter, and of no other subclass.
bool is_plain_tensor(nb::handle object);
bool is_parameter(nb::handle object);
bool requires_grad(nb::handle tensor);
/// What `torch.set_num_threads` has set for this thread.
int torch_thread_count();

/// Describes a plain tensor whose elements are in CPU or CUDA memory as they are, and says whether
/// it is one. The view is valid until the tensor is next changed, and is only for reading.
bool look_at(nb::handle object, DLTensor& view);
/// One of a call's inputs. A tensor is looked at only once.
struct CallInput {
  nb::object object;
  std::optional<DLTensor> view;

  /// Null if it is no such tensor.
  const DLTensor* look() {
    if (!view && !look_at(object, view.emplace())) view.reset();
    return view ? &*view : nullptr;
  }
};

/// In nanobind's form, which can be compared.
inline nb::dlpack::dtype element_type(const DLTensor& view) {
  return std::bit_cast<nb::dlpack::dtype>(view.dtype);
}
Device device_of(const DLTensor& view);
/// Has work on a GPU go on PyTorch's current stream there, with memory from PyTorch's allocator.
void follow_torch(Device gpu, std::optional<ScopedStream>& scope);

/// The elements of a dtype that Supple lacks are given as bytes, along one more axis.
Tensor borrow(const DLTensor& view);
/// The same, keeping the memory alive. Throws if `object` cannot be looked at.
Tensor share(nb::handle object);
/// A torch tensor that shares the memory and keeps it alive.
nb::object to_torch(const Tensor& tensor);
/// The same for memory that is the caller's from now on, so that the tensor can be resized.
nb::object to_torch_result(const Tensor& tensor);

/// The axes from the outermost in memory to the innermost, four bits for each, the first lowest.
/// Axes that a stride says nothing about keep their places.
std::uint64_t stride_order(const DLTensor& view);
constexpr int axis_at(std::uint64_t order, int place) {
  return static_cast<int>(order >> (4 * place) & 15);
}

/// Holds a reference that any thread may drop.
std::shared_ptr<const nb::object> keep(nb::object object);

}  // namespace supple::python
