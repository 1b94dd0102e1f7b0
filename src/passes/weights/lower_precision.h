#pragma once

#include "ir/graph.h"
#include "passes/weights/precision.h"

namespace supple {

/// Rounds each weight of a matmul or a convolution, and what that weight multiplies. All other ops
/// stay as they are. Embedding tables are rounded too.
///
///   x @ constant f32 w  =>  cast(cast(x, bf16), f32) @ cast(constant bf16 w, f32)
///
/// For bf16, a weight is a constant, or an input of fixed sizes. Products of few terms are left
/// alone: they would gain nothing, and they are how models work out angles and coordinates.
///
/// For int8, a constant gets a scale for each column, and what it multiplies gets one for each row
/// or image, so no answer depends on the rest of its batch. For int4, a matrix gets a scale for
/// each block of 32 terms; filters, tables and matrices with a part of a block get 8 bits. Both
/// leave small layers, and weights that are not finite.
///
/// In a model with an open residual (`layer_roles.h`), int8 has scales for blocks too, and int4
/// gives the last product 8 bits.
[[nodiscard]] Graph lower_precision(const Graph& graph, Precision precision);

}  // namespace supple
