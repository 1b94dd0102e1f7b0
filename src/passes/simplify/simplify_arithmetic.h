#pragma once

#include "passes/rule.h"

namespace supple {

/// Replaces arithmetic with constants by cheaper arithmetic.
///
///   pow(x, 2)  =>  mul(x, x)
///
/// NaN, infinities and the sign of zero are kept, so `x + 0.0` is left alone.
[[nodiscard]] Graph simplify_arithmetic(const Graph& graph);

std::span<const Rule> arithmetic_rules();

}  // namespace supple
