// Rewrite rules as named values, so that a test can walk a pass's list and see each one fire.
#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace supple {

struct Rule {
  std::string_view name;
  /// Returns a value to use instead, or an absent one if the rule does not apply.
  Value (*apply)(Value);
  /// Whether it can change the last bits of a float.
  bool inexact = false;
};

/// Applies the first rule that fits to each value, and again to what that gives.
[[nodiscard]] Graph apply_rules(const Graph& graph, std::span<const Rule> rules);

}  // namespace supple
