// Convolutions with channels last, through cuDNN.
#pragma once

#include "kernels/cuda/queue.h"

namespace supple::cuda {

/// One entry for each spatial axis.
struct Window {
  Dims shape;
  Dims strides;
  Dims dilations;
  Dims pads;  ///< At both ends.
  int64_t groups = 1;
};

/// `filters` has a row for each filter. Operands may have any strides; the result is dense and not
/// empty.
void convolve(Queue& queue, Tensor x, Tensor filters, const Window& window, const Tensor& result);

}  // namespace supple::cuda
