// What the parts of the emulated cuDNN share.
#pragma once

#include <memory>

#include "descriptor.h"

namespace supple::emulator {

using Sizes = std::vector<int64_t>;

struct DnnDescriptor : Descriptor {
  [[nodiscard]] const DnnDescriptor& linked(int attribute) const {
    const DnnDescriptor& found = at<DnnDescriptor>(one<Handle>(attribute));
    require(found.is_final, "only finalized descriptors are used");
    return found;
  }

  Handle real = nullptr;    ///< Its twin in the real cuDNN, if that is in use.
  bool is_faithful = true;  ///< Of an engine.
  bool is_filled = false;   ///< Of a kernel cache.
};

struct Array {
  DType dtype = DType::f32;
  Sizes shape;
  Sizes strides;
  void* data = nullptr;
  std::shared_ptr<double[]> memory;  ///< Unless it is the caller's.
};

/// Steps through the indices of `shape` from the axis `first` on. Returns false after the last.
inline bool advance(Sizes& index, const Sizes& shape, size_t first = 0) {
  for (size_t axis = index.size(); axis-- > first;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// Queues the graph's ops, on the tensors in the variant pack.
void enqueue_graph(Handle stream, const DnnDescriptor& graph, const DnnDescriptor& pack);

/// Checks the sizes, and queues it.
void enqueue_convolution(Handle stream, const Array& x, const Array& w, const Descriptor& how,
                         const Array& y);

}  // namespace supple::emulator
