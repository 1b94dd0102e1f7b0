#include "passes/weights/layer_roles.h"

#include <algorithm>
#include <ranges>

#include "ir/constant.h"

namespace supple {
namespace {

/// Whether it adds two computed tensors, and not a bias.
bool is_residual_sum(const Node& node) {
  return node.op == Op::add && is_float(node.types[0].dtype) && node.types[0].rank() > 1 &&
         std::ranges::all_of(node.operands, [&](Value operand) {
           return operand.rank() == node.types[0].rank() && stored_weight(operand) == nullptr;
         });
}

}  // namespace

bool has_open_residual(const Graph& graph) {
  // By node position: whether a normalisation reads it, or the square that one starts with.
  std::vector<bool> is_normalised(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    const bool squares =
        node.op == Op::pow || (node.op == Op::mul && node.operands[0] == node.operands[1]);
    if (node.op != Op::layer_norm && node.op != Op::mean && !squares) continue;
    Value source = node.operands[0];
    while (source.op() == Op::cast || source.op() == Op::reshape) source = source.operand(0);
    is_normalised[source.node().position] = true;
  }
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return is_residual_sum(node) && std::ranges::any_of(node.operands, [&](Value operand) {
             return is_residual_sum(operand.node()) && is_normalised[operand.node().position];
           });
  });
}

std::vector<bool> find_inner_nodes(const Graph& graph) {
  std::vector<bool> is_inner(graph.nodes().size());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const bool is_layer = node.op == Op::matmul || node.op == Op::attention ||
                          node.op == Op::conv || node.op == Op::layer_norm || node.op == Op::mean;
    if (!is_layer && !is_inner[node.position]) continue;
    for (const Value operand : node.operands) {
      if (operand) is_inner[operand.node().position] = true;
    }
  }
  return is_inner;
}

}  // namespace supple
