#pragma once

#include "ir/graph.h"

namespace supple {

/// Where attention's keys and values repeat each head for a group of queries, splits the heads of
/// the queries instead, so that the repeats are never copied.
///
///   attention(q, reshape(broadcast(k)), reshape(broadcast(v)))
///     =>  reshape(attention(reshape(q), broadcast(k), broadcast(v)))
[[nodiscard]] Graph group_query_heads(const Graph& graph);

}  // namespace supple
