// Compiled once for each instruction set, with `SUPPLE_MICROKERNELS` naming its table.
#include "runtime/microkernels/multiply.h"
#include "runtime/microkernels/softmax.h"

namespace supple {

namespace simd = HWY_NAMESPACE;

static_assert(HWY_TARGET == SUPPLE_HIGHWAY_TARGET, "the compiler flags do not select this target");

extern const Microkernels SUPPLE_MICROKERNELS = {simd::lanes, simd::panel_width, simd::multiply<>,
                                                 simd::pack,  simd::softmax,     simd::scale_rows};

}  // namespace supple
