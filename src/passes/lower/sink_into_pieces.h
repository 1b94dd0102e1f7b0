#pragma once

#include "ir/graph.h"

namespace supple {

/// Moves the elementwise ops that alone read a join of many pieces into each piece. Such a join is
/// always stored, so they would otherwise take a kernel and a pass over memory of their own.
///
///   exp(cat(a, b, ...))  =>  cat(exp(a), exp(b), ...)
///
/// Needs composites expanded. Only a few ops move, and their other operands have rank 0. A join of
/// a fixed length is left alone, as each of its pieces has code of its own.
[[nodiscard]] Graph sink_into_pieces(const Graph& graph);

}  // namespace supple
