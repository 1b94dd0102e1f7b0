#include "passes/simplify/merge_sibling_matmuls.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

struct Sibling {
  Value product;
  Value sum;  ///< The product plus `bias`, if that is the product's only use.
  Value bias;
  Value rounded;  ///< The sum, or else the product, cast to 16 bits, if that is its only use.
};

using Siblings = std::vector<Sibling>;

bool is_weight_product(Value value) {
  return value.op() == Op::matmul && stored_weight(value.operand(1)) != nullptr &&
         value.operand(1).rank() == 2;
}

/// The left operand, and the dtype that the weights are stored in.
using Key = std::tuple<size_t, size_t, DType>;

Key key_of(Value product) {
  const Value lhs = product.operand(0);
  return {lhs.node().position, lhs.result(), stored_weight(product.operand(1))->dtype()};
}

bool is_bias_of(Value bias, Value product) {
  return bias.op() == Op::constant && bias.dtype() == product.dtype() &&
         bias.shape() == Shape{product.shape().back()};
}

/// The products of each left operand, in order.
std::map<Key, Siblings> find_siblings(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::map<Key, Siblings> by_operand;
  for (const Node& node : graph.nodes()) {
    if (is_weight_product(node)) by_operand[key_of(node)].push_back({node});
    for (size_t side = 0; side < 2 && node.op == Op::add; ++side) {
      const Value product = node.operands[side];
      const Value bias = node.operands[1 - side];
      if (is_weight_product(product) && uses[product.node().position] == 1 &&
          is_bias_of(bias, product)) {
        *std::ranges::find(by_operand[key_of(product)], product, &Sibling::product) = {product,
                                                                                       node, bias};
      }
    }
  }
  const std::vector<const Node*> readers = only_readers(graph);
  for (auto& [key, siblings] : by_operand) {
    for (Sibling& sibling : siblings) {
      const Node* reader = readers[(sibling.sum ? sibling.sum : sibling.product).node().position];
      if (reader != nullptr && reader->op == Op::cast && is_half(reader->types[0].dtype))
        sibling.rounded = *reader;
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
      const Value given = part(sibling);
      const Value stored = is_widening(given) ? given.operand(0) : given;
      pieces.push_back(
          ops::cast(lhs.graph().add(Op::constant, {}, stored.attributes()), given.dtype()));
    }
    return ops::apply(Op::cat, std::move(pieces), {.axis = -1});
  };
  Value whole = ops::matmul(lhs, joined([](const Sibling& s) { return s.product.operand(1); }));
  if (biased) whole = whole + joined([](const Sibling& s) { return s.bias; });
  const bool rounds = std::ranges::all_of(siblings, [&](const Sibling& s) {
    return s.rounded && bool(s.sum) == biased && s.rounded.dtype() == siblings[0].rounded.dtype();
  });
  if (rounds) whole = ops::cast(whole, siblings[0].rounded.dtype());
  Expr start = 0;
  for (const Sibling& sibling : siblings) {
    const Expr width = sibling.product.shape().back();
    const Value last = biased ? sibling.sum : sibling.product;
    slices[rounds ? sibling.rounded : last] = ops::slice(whole, -1, start, width);
    start = start + width;
  }
}

}  // namespace

Graph merge_sibling_matmuls(const Graph& graph) {
  const std::map<Key, Siblings> by_operand = find_siblings(graph);
  std::unordered_map<Value, Value> slices;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    copier.copy(node, merge_sibling_matmuls);
    if (is_weight_product(node)) {
      const Siblings& siblings = by_operand.at(key_of(node));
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
