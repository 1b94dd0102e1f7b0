// Matrix products, through cuBLASLt.
#pragma once

#include "kernels/cuda/queue.h"
#include "runtime/plan.h"

namespace supple::cuda {

/// The operands have the result's leading axes, with any strides. `bias` may be null. The result is
/// dense and not empty.
void multiply(Queue& queue, Tensor lhs, Tensor rhs, const Tensor* bias, Activation activation,
              const Tensor& result);

}  // namespace supple::cuda
