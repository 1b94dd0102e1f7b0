// The gradients that have kernels of their own on a CPU, and their forms for any other target.
#pragma once

#include "ops/windows.h"

namespace supple::ops {

/// Of a `conv`'s weight, given the gradient of its result.
Value conv_weight_gradient(Value gradient, Value x, const Sliding& sliding, int64_t groups);

/// Of q, k and v, for the `attention` with these five operands and `zero_masked`. All have the
/// leading axes of `gradient`, which is that of its result.
Values attention_gradients(const Values& operands, Value gradient, double scale);

/// A `filter_gradients` or an `attention_gradients` as matmuls. Absent for any other value.
Value gradients_by_products(Value value);

}  // namespace supple::ops
