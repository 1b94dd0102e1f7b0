#pragma once

#include "ir/graph.h"

namespace supple {

/// Puts zeros at the padded positions of each output, for a caller that ignores them. Nothing then
/// reads those positions, so `skip_padding` can leave them out.
///
///   return hidden  =>  return where(is_token, hidden, 0)
///
/// A position is padding if the self-attentions that lead to the output hide it from every query.
/// An output that does not come from one, token by token, is left alone.
[[nodiscard]] Graph clear_padding(const Graph& graph);

}  // namespace supple
