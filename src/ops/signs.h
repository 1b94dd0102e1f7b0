// What a value's ops say of its sign.
#pragma once

#include "ir/graph.h"

namespace supple::ops {

/// Whether the nearest ops that make these integers rule out a negative one, overflow aside.
bool is_never_negative(Value integers);

}  // namespace supple::ops
