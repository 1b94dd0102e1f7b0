// Weights of f16. They are widened, and multiplied in f32.
#pragma once

#include "kernels/conv/simd_winograd.h"
#include "kernels/gemm/simd_multiply.h"

namespace supple::HWY_NAMESPACE {

using F16Words = FloatWords<DType::f16>;

inline constexpr FormatKernels f16_kernels{
    .format = &f16_weights,
    .unpack = unpack<F16Words>,
    .transform_filters = transform_filters<F16Words>,
    .kernels = {{.multiply = multiply<F16Words>, .max_rows = max_widening_rows}}};

}  // namespace supple::HWY_NAMESPACE
