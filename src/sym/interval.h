// Interval arithmetic. For use inside `sym` only.
#pragma once

#include "sym/expr.h"

namespace supple::sym {

/// The range of `node`, from the ranges of its parts and what is assumed of it.
Range derive_range(const Node& node);

}  // namespace supple::sym
