// Elementwise ops on single numbers, in the `arith` and `math` dialects.
#pragma once

#include "formats/mlir/writer.h"
#include "ir/op.h"

namespace supple::mlir {

Name converted(Writer& out, const Name& x, DType from, DType to);

/// The operands have `dtype`. The result does too, unless the op compares.
Name compute(Writer& out, Op op, DType dtype, Names x);

/// Whether the dialects lack the op, or leave it undefined where Supple does not.
bool needs_formula(Op op);

}  // namespace supple::mlir
