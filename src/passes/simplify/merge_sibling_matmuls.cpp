#include "passes/simplify/merge_sibling_matmuls.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

struct Sibling {
  Value product;
  Value sum;  ///< The product plus `bias`, if that is the product's only use.
  Value bias;
};

using Siblings = std::vector<Sibling>;

bool is_weight_product(Value value) {
  return value.op() == Op::matmul && value.operand(1).op() == Op::constant &&
         value.operand(1).rank() == 2;
}

bool is_bias_of(Value bias, Value product) {
  return bias.op() == Op::constant && bias.dtype() == product.dtype() &&
         bias.shape() == Shape{product.shape().back()};
}

/// The products of each left operand, in order.
std::unordered_map<Value, Siblings> find_siblings(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::unordered_map<Value, Siblings> by_operand;
  for (const Node& node : graph.nodes()) {
    if (is_weight_product(node)) by_operand[node.operands[0]].push_back({node});
    for (size_t side = 0; side < 2 && node.op == Op::add; ++side) {
      const Value product = node.operands[side];
      const Value bias = node.operands[1 - side];
      if (is_weight_product(product) && uses[product.node().position] == 1 &&
          is_bias_of(bias, product)) {
        *std::ranges::find(by_operand[product.operand(0)], product, &Sibling::product) = {
            product, node, bias};
      }
    }
  }
  return by_operand;
}

/// Adds the joined product, and notes the slice of it that stands for each old value.
void merge(const Siblings& siblings, Value lhs, std::unordered_map<Value, Value>& slices) {
  const bool biased = std::ranges::all_of(siblings, [](const Sibling& s) { return bool(s.sum); });
  const auto joined = [&](auto part) {
    Values pieces;
    for (const Sibling& sibling : siblings) {
      pieces.push_back(lhs.graph().add(Op::constant, {}, part(sibling).attributes()));
    }
    return ops::apply(Op::cat, std::move(pieces), {.axis = -1});
  };
  Value whole = ops::matmul(lhs, joined([](const Sibling& s) { return s.product.operand(1); }));
  if (biased) whole = whole + joined([](const Sibling& s) { return s.bias; });
  Expr start = 0;
  for (const Sibling& sibling : siblings) {
    const Expr width = sibling.product.shape().back();
    slices[biased ? sibling.sum : sibling.product] = ops::slice(whole, -1, start, width);
    start = start + width;
  }
}

}  // namespace

Graph merge_sibling_matmuls(const Graph& graph) {
  const std::unordered_map<Value, Siblings> by_operand = find_siblings(graph);
  std::unordered_map<Value, Value> slices;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    copier.copy(node, merge_sibling_matmuls);
    if (is_weight_product(node)) {
      const Siblings& siblings = by_operand.at(node.operands[0]);
      if (siblings.size() > 1 && siblings[0].product == node) {
        merge(siblings, copier[node.operands[0]], slices);
      }
    }
    if (const auto slice = slices.find(node); slice != slices.end())
      copier.assign(node, {slice->second});
  }
  return copier.finish();
}

}  // namespace supple
