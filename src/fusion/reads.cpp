#include "fusion/reads.h"

#include <algorithm>

#include "fusion/variables.h"
#include "sym/prove.h"

namespace supple {
namespace {

/// Adds the read of a piece that lies from `start` along `axis` of the node's result.
void add_piece(std::vector<Read>& reads, const Node& node, Value piece, Index index, Expr start) {
  const int64_t axis = node.attributes.axis;
  const Expr position = index[axis] = index[axis] - start;
  std::vector<Expr> conditions;
  for (const Expr condition : {position, piece.shape()[axis] - 1 - position}) {
    if (sym::provably_less(condition, 0)) return;
    if (!sym::provably_at_most(0, condition)) conditions.push_back(condition);
  }
  if (piece.shape()[axis] == 0) return;
  // Under the conditions there is just one position, and naming it saves a gather.
  if (piece.shape()[axis] == 1) index[axis] = 0;
  reads.push_back({piece, std::move(index), std::move(conditions)});
}

/// The axes of a gather's result that come from its indices.
std::pair<int64_t, int64_t> picked_axes(const Node& gather) {
  const int64_t after =
      gather.operands[0].rank() - gather.attributes.axis - (std::ssize(gather.operands) - 1);
  return {gather.attributes.axis, gather.types[0].rank() - after};
}

}  // namespace

std::vector<Read> reads_of(const Node& node, const Index& index) {
  std::vector<Read> reads;
  if (node.op == Op::cat) {
    Expr start = 0;
    for (const Value piece : node.operands) {
      add_piece(reads, node, piece, index, start);
      start = start + piece.shape()[node.attributes.axis];
    }
  } else if (node.op == Op::pad) {
    add_piece(reads, node, node.operands[0], index, node.attributes.start);
    reads.push_back({node.operands[1]});
  } else if (node.op == Op::gather) {
    const auto [begin, end] = picked_axes(node);
    const Shape& shape = node.types[0].shape;
    for (const Value picks : node.operands | std::views::drop(1)) {
      reads.push_back(
          {picks, broadcast_index({index.begin() + begin, index.begin() + end},
                                  {shape.begin() + begin, shape.begin() + end}, picks.shape())});
    }
  } else {
    for (size_t position = 0; position < node.operands.size(); ++position) {
      reads.push_back(
          {node.operands[position], shorten_each(operand_index(node, position, index))});
    }
  }
  return reads;
}

Index table_index(const Node& gather, const Index& index, const std::vector<Expr>& picks) {
  const auto [begin, end] = picked_axes(gather);
  Index result(index.begin(), index.begin() + begin);
  result.insert(result.end(), picks.begin(), picks.end());
  result.insert(result.end(), index.begin() + end, index.end());
  return result;
}

Shape reduced_sizes(const Node& reduction) {
  Shape sizes;
  for (const int64_t axis : reduction.attributes.axes)
    sizes.push_back(reduction.operands[0].shape()[axis]);
  std::erase(sizes, 1);
  return sizes;
}

Index reduced_index(const Node& reduction, const Index& index, const std::vector<Expr>& inner) {
  const Shape& shape = reduction.operands[0].shape();
  auto next_outer = index.begin();
  auto next_inner = inner.begin();
  Index result;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!std::ranges::binary_search(reduction.attributes.axes, axis)) {
      result.push_back(*next_outer++);
      continue;
    }
    result.push_back(shape[axis] == 1 ? 0 : *next_inner++);
    if (reduction.attributes.keep_dims) ++next_outer;
  }
  return result;
}

}  // namespace supple
