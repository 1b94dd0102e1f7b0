#include "ir/index_map.h"

#include "sym/prove.h"

namespace supple {
namespace {

/// The element counts before and after each boundary between axes.
std::vector<std::pair<Expr, Expr>> counts_around(std::span<const Expr> shape) {
  std::vector<std::pair<Expr, Expr>> counts;
  for (size_t cut = 0; cut <= shape.size(); ++cut) {
    counts.emplace_back(element_count(shape.first(cut)), element_count(shape.subspan(cut)));
  }
  return counts;
}

Index reshape_index(const Index& index, const Shape& to, const Shape& from) {
  Index result;
  for (const AxisGroup& group : group_axes(from, to)) {
    const size_t width = group.to_end - group.to_begin;
    const Expr position = flatten(std::span(index).subspan(group.to_begin, width),
                                  std::span(to).subspan(group.to_begin, width));
    const auto sizes = std::span(from).subspan(group.from_begin, group.from_end - group.from_begin);
    std::ranges::copy(unflatten(position, sizes), std::back_inserter(result));
  }
  return result;
}

}  // namespace

std::vector<AxisGroup> group_axes(const Shape& from, const Shape& to) {
  // The totals agree, so a boundary is shared when the counts before it agree, or those after it.
  const auto from_counts = counts_around(from);
  const auto to_counts = counts_around(to);
  std::vector<AxisGroup> groups;
  AxisGroup open;
  for (size_t i = 1; i < from.size(); ++i) {
    for (size_t j = open.to_begin + 1; j < to.size(); ++j) {
      if (from_counts[i].first == to_counts[j].first ||
          from_counts[i].second == to_counts[j].second) {
        groups.push_back({open.from_begin, i, open.to_begin, j});
        open = {.from_begin = i, .to_begin = j};
        break;
      }
    }
  }
  groups.push_back({open.from_begin, from.size(), open.to_begin, to.size()});
  return groups;
}

Expr flatten(std::span<const Expr> index, std::span<const Expr> shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

Index unflatten(Expr position, std::span<const Expr> shape) {
  Index index(shape.size());
  size_t first = 0;
  while (first < shape.size() && shape[first] == 1) ++first;
  for (size_t axis = shape.size(); axis-- > first;) {
    index[axis] = axis == first ? position : sym::mod(position, shape[axis]);
    if (axis > first) position = sym::floor_div(position, shape[axis]);
  }
  return index;
}

Index broadcast_index(const Index& index, const Shape& to, const Shape& from) {
  const size_t skipped = to.size() - from.size();
  Index result;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Expr size = from[axis];
    const bool same = size != 1 && sym::provably_equal(size, to[skipped + axis]);
    result.push_back(index[skipped + axis] * (same ? 1 : sym::select(size - 1, 1, 0)));
  }
  return result;
}

Index operand_index(const Node& node, size_t position, const Index& index) {
  const Shape& to = node.types[0].shape;
  const Shape& from = node.operands[position].shape();
  const Attributes& at = node.attributes;
  Index result = index;
  switch (node.op) {
    case Op::reshape: return reshape_index(index, to, from);
    case Op::permute:
      for (size_t axis = 0; axis < index.size(); ++axis) result[at.axes[axis]] = index[axis];
      return result;
    case Op::slice: result[at.axis] = at.start + index[at.axis] * at.step; return result;
    case Op::restride: {
      Expr place = at.start;
      for (size_t i = 0; i < at.shape.size(); ++i)
        place = place + index[at.axis + i] * at.strides[i];
      const auto first = result.begin() + at.axis;
      result.insert(result.erase(first, first + std::ssize(at.shape)), place);
      return result;
    }
    case Op::from_panels:
      result = {sym::floor_div(index[1], from[2]), index[0], sym::mod(index[1], from[2])};
      if (from.size() == 3) return result;
      return {result[0], sym::floor_div(index[0], from[3]), result[2], sym::mod(index[0], from[3])};
    default: return broadcast_index(index, to, from);
  }
}

}  // namespace supple
