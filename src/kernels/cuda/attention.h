// Attention on 16-bit floats: through cuDNN, or a kernel of our own for the calls that it declines.
#pragma once

#include <optional>

#include "kernels/cuda/queue.h"

namespace supple::cuda {

/// Each tensor is [batch, heads, rows, columns], with any strides. The result is not empty.
struct Attention {
  Tensor q;
  Tensor k;
  Tensor v;
  std::optional<Tensor> bias;
  Tensor result;
  float scale = 1;
};

/// `code` is the plan's `attend` kernel.
void attend(Queue& queue, const Attention& job, size_t code);

}  // namespace supple::cuda
