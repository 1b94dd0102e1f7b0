#pragma once

#include <set>

#include "ir/graph.h"

namespace supple {

/// Stores in 16 bits again the weights that were widened to be computed with, for an export.
///
///   matmul(x, constant f32[64, 64])  =>  matmul(x, cast(constant f16[64, 64], f32))
///
/// The dtype must hold every element exactly, and be one that the graph computes in or that is
/// among `stored`, so a model that is all f32 stays so. Short vectors, such as an op's settings,
/// stay too.
[[nodiscard]] Graph narrow_weights(const Graph& graph, std::set<DType> stored);

}  // namespace supple
