// Random numbers from a key, by Philox.
#pragma once

#include "ops/build.h"

namespace supple::ops {

/// 64 bits for each element. The streams of one key are independent.
Value random_bits(Value key, int64_t stream, const Shape& shape);
/// In [0, 1), on a grid that `dtype` holds exactly, so that none rounds up to 1. The result is in
/// the dtype that arithmetic on `dtype` uses, as is the next one's.
Value unit_interval(Value bits, DType dtype);
Value standard_normal(Value bits, Value more_bits, DType dtype);

}  // namespace supple::ops
