#include "passes/rule.h"

#include "ir/rewrite.h"

namespace supple {

Graph apply_rules(const Graph& graph, std::span<const Rule> rules) {
  return rewrite_values(graph, [&](Value value) {
    for (auto rule = rules.begin(); rule != rules.end();) {
      const Value next = rule->apply(value);
      const bool fired = next && next != value;
      if (fired) value = next;
      rule = fired ? rules.begin() : rule + 1;
    }
    return value;
  });
}

}  // namespace supple
