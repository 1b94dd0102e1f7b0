// The reference semantics of elementwise ops, on single numbers.
#pragma once

#include "base/number.h"
#include "ir/op.h"

namespace supple {

/// Applies a `SUPPLE_ELEMENTWISE` op to numbers of one dtype; `b` is ignored by a unary op. The
/// result has yet to be converted to the result's dtype. Integer division by zero throws.
Number apply_elementwise(Op op, Number a, Number b);

/// The result of folding no numbers of `dtype` with `combiner`.
Number identity_of(Op combiner, DType dtype);

}  // namespace supple
