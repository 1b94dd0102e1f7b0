#include "base/forest.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"

namespace supple {
namespace {

/// The most steps from each node to a leaf.
template <class Real>
std::vector<int64_t> node_heights(const Tensor& table, uint64_t features, uint64_t leaves) {
  const std::span nodes(table.data<const TreeNode<Real>>(), table.shape()[0]);
  std::vector<int64_t> heights(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto [feature, low, span, next] = nodes[i];
    if (feature >= features) fail("node {} reads feature {} of {}", i, feature, features);
    if (span == 0 ? next != i || low >= leaves : i == 0 || next >= i - 1)
      fail("node {} is no leaf, and leads to no earlier pair of nodes", i);
    if (span != 0) heights[i] = 1 + std::max(heights[next], heights[next + 1]);
  }
  return heights;
}

}  // namespace

void check_forest(const ForestTables& tables, int64_t features, int64_t targets) {
  const Tensor entries = tables.targets.dense();
  for (const int32_t target : std::span(entries.data<const int32_t>(), entries.element_count())) {
    if (target < 0 || target >= targets) fail("a leaf has target {} of {}", target, targets);
  }
  int64_t leaves = entries.element_count();
  if (tables.starts != nullptr) {
    const Tensor dense = tables.starts->dense();
    const std::span starts(dense.data<const int32_t>(), dense.element_count());
    if (starts.empty() || starts[0] != 0 || starts.back() != leaves ||
        !std::ranges::is_sorted(starts))
      fail("the leaves' starts do not rise from 0 to {}", leaves);
    leaves = std::ssize(starts) - 1;
  }
  const Tensor nodes = tables.nodes.dense();
  const std::vector<int64_t> heights = nodes.dtype() == DType::i32
                                           ? node_heights<float>(nodes, features, leaves)
                                           : node_heights<double>(nodes, features, leaves);
  const Tensor roots = tables.roots.dense();
  for (const auto [node, depth] : std::span(roots.data<const TreeRoot>(), roots.shape()[0])) {
    if (node < 0 || node >= std::ssize(heights) || depth < heights[node])
      fail("node {} is not the root of a tree of depth {}", node, depth);
  }
}

}  // namespace supple
