#pragma once

#include "passes/rule.h"

namespace supple {

/// Merges chains of views, and drops those that change nothing.
///
///   permute(permute(x, [1, 0]), [1, 0])  =>  x
///
/// Results are bit-identical. Views of different kinds are left for fusion to fold into indexing.
[[nodiscard]] Graph fold_views(const Graph& graph);

std::span<const Rule> view_rules();

}  // namespace supple
