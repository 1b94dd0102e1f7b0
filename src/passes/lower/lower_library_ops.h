#pragma once

#include "ir/graph.h"

namespace supple {

/// Leaves library ops only in the dtypes and forms that their hand-written kernels take.
///
///   matmul(f16 a, f16 b)  =>  cast(matmul(cast(a, f32), cast(b, f32)), f16)
///
/// Products of integers or of f64 become a multiplication and a sum, which fusion handles.
/// A scatter gets three axes, and one vector of positions along the middle one.
[[nodiscard]] Graph lower_library_ops(const Graph& graph);

}  // namespace supple
