// The inference rules that `ops.def` names. For use inside `ir` only.
#pragma once

#include <vector>

#include "ir/infer.h"

namespace supple::rules {

using Types = std::vector<Type>;

Types elementwise(Node& node);
#define SUPPLE_PRIMITIVE(name, rule, ...) Types rule(Node& node);
#define SUPPLE_COMPOSITE(name, rule, ...) Types rule(Node& node);
#include "ir/ops.def"

/// Normalises the node's `axis` against its first operand, and returns it.
int64_t settle_axis(Node& node);

/// Requires `lhs relation rhs`. The arguments after the pattern are formatted only if needed.
template <class... Arguments>
void require(const Node& node, Expr lhs, sym::Relation relation, Expr rhs, std::string_view pattern,
             const Arguments&... arguments) {
  node.graph->require({relation, lhs, rhs}, [&] { return strformat(pattern, arguments...); });
}

/// Requires that `value` broadcasts to `shape` without changing it.
void require_expands(const Node& node, Value value, const Shape& shape);

}  // namespace supple::rules
