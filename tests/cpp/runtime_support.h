// What the tests of `supple::runtime` share.
#pragma once

#include <unistd.h>

#include <fstream>

#include "supple/runtime_cpp.h"
#include "support.h"

namespace supple::test {

/// They point into `tensors`.
inline std::vector<supple_input> c_inputs(const Tensors& tensors) {
  std::vector<supple_input> inputs;
  for (const Tensor& x : tensors) {
    inputs.push_back({static_cast<supple_dtype>(x.dtype()), x.rank(), x.shape().begin(), x.data(),
                      x.strides().begin()});
  }
  return inputs;
}

inline Tensor view_of(const runtime::Output& output) {
  return Tensor::borrow(static_cast<DType>(output.dtype), Dims(output.sizes()), output.data);
}

inline int64_t resident_bytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace supple::test
