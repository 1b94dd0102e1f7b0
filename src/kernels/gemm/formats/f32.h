// Weights of f32.
#pragma once

#include "kernels/conv/simd_winograd.h"
#include "kernels/gemm/simd_multiply.h"
#include "kernels/gemm/simd_pack.h"

namespace supple::HWY_NAMESPACE {

using F32Words = FloatWords<DType::f32>;

inline constexpr FormatKernels f32_kernels{
    .format = &f32_weights,
    .pack = pack_floats,
    .unpack = unpack<F32Words>,
    .transform_filters = transform_filters<F32Words>,
    .kernels = {{.multiply = multiply<F32Words>,
                 .multiply_pair = panel_vectors <= 2 ? multiply_pair<F32Words> : nullptr}}};

}  // namespace supple::HWY_NAMESPACE
