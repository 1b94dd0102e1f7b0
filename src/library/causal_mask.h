// Telling that a mask is causal, so that a kernel can work it out and need not read it.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace supple::library {

/// The `lead` for which the boolean `mask` holds just where `key <= query + lead`, if one can be
/// found. The queries and the keys are its last two axes, which must have these sizes.
std::optional<Expr> causal_lead(Value mask, Expr queries, Expr keys);

}  // namespace supple::library
