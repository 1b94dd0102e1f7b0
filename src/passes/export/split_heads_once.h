#pragma once

#include "ir/graph.h"

namespace supple {

/// Where attention's queries, keys and values are pieces of one tensor, splits that into heads and
/// then cuts it, since other engines copy at each of these steps.
///
///   permute(reshape(slice(x)))  =>  slice(permute(reshape(x)))
[[nodiscard]] Graph split_heads_once(const Graph& graph);

}  // namespace supple
