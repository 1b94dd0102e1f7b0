// The views that other ops are defined by: each takes its settings from a call, and applies to `x`.
#pragma once

#include "formats/aten/call.h"

namespace supple::aten {

Value slice_of(AtenCall& call, Value x);
Value select_of(AtenCall& call, Value x);
Value diagonal_of(AtenCall& call, Value x);
Value unfold_of(AtenCall& call, Value x, AtenCall::Name axis);
/// `storage` is a vector, in which the call's first argument starts at `offset`.
Value as_strided_of(AtenCall& call, Value storage, Expr offset);

}  // namespace supple::aten
