// Compiled once for each instruction set, with `SUPPLE_ISA` naming it and `SUPPLE_MICROKERNELS` its
// table.
#include "kernels/attention/simd_few_queries.h"
#include "kernels/attention/simd_masks.h"
#include "kernels/attention/simd_softmax.h"
#include "kernels/conv/simd_groups.h"
#include "kernels/conv/simd_windows.h"
#include "kernels/conv/simd_winograd.h"
#include "kernels/gemm/formats/bf16.h"
#include "kernels/gemm/formats/f16.h"
#include "kernels/gemm/formats/f32.h"
#include "kernels/gemm/formats/int4.h"
#include "kernels/gemm/formats/int8.h"

namespace supple {

namespace simd = HWY_NAMESPACE;

static_assert(HWY_TARGET == SUPPLE_HIGHWAY_TARGET, "the compiler flags do not select this target");
static_assert(simd::lanes == lanes_of(Isa::SUPPLE_ISA));

extern const Microkernels SUPPLE_MICROKERNELS = {
    simd::lanes,
    simd::panel_width,
    {simd::f32_kernels, simd::f16_kernels, simd::bf16_kernels, simd::int8_kernels,
     simd::int4_kernels},
    simd::widen,
    simd::softmax,
    simd::softmax_gradients,
    simd::scale_rows,
    simd::score_keys,
    simd::add_scaled,
    simd::open_keys,
    simd::is_moderate,
    simd::gather_rows,
    simd::gather_columns,
    simd::depthwise,
    simd::narrow_groups,
    simd::transform_input,
    simd::transform_output};

}  // namespace supple
