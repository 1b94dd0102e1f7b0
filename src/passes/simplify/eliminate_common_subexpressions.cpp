#include "passes/simplify/eliminate_common_subexpressions.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"

namespace supple {
namespace {

struct HashNode {
  size_t operator()(const Node* node) const {
    size_t operands = 0;  // A sum, so that their order does not matter.
    for (const Value operand : node->operands) operands += std::hash<Value>()(operand);
    return hash_combine(hash_combine(hash_of(node->attributes), operands),
                        static_cast<size_t>(node->op));
  }
};

struct SameNode {
  bool operator()(const Node* a, const Node* b) const {
    if (a->op != b->op) return false;
    // min and max of zeros return the sign of one particular operand.
    const bool commutes =
        has_trait(a->op, trait::commutative) && a->op != Op::min && a->op != Op::max;
    const bool swapped =
        commutes && std::ranges::equal(a->operands, b->operands | std::views::reverse);
    return (swapped || a->operands == b->operands) && a->attributes == b->attributes;
  }
};

}  // namespace

Graph eliminate_common_subexpressions(const Graph& graph) {
  GraphCopier copier(graph);
  std::unordered_set<const Node*, HashNode, SameNode> seen;
  for (const Node& old : graph.nodes()) {
    if (old.op == Op::input) continue;
    const Node& node = copier.copy(old, eliminate_common_subexpressions);
    if (node.regions.empty() && !has_trait(node.op, trait::effect))
      copier.assign(old, (*seen.insert(&node).first)->results());
  }
  return copier.finish();
}

}  // namespace supple
