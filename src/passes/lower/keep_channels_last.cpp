#include "passes/lower/keep_channels_last.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

/// A permute's axes once the result's axis `i` has become `counts[i]` neighbouring axes.
Axes regrouped(const Axes& order, const Axes& counts) {
  Axes result;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    int64_t first = 0;
    for (size_t other = 0; other < order.size(); ++other)
      first += order[other] < order[axis] ? counts[other] : 0;
    for (int64_t part = 0; part < counts[axis]; ++part) result.push_back(first + part);
  }
  return result;
}

/// How many axes of `to` each axis of `from` becomes, if a reshape merges none.
std::optional<Axes> split_counts(const Shape& from, const Shape& to) {
  Axes counts;
  size_t next = 0;
  for (const Expr size : from) {
    const size_t first = next;
    Expr product = 1;
    while (next < to.size() && (product != size || (next == first && to[next] == 1)))
      product = product * to[next++];
    if (product != size) return std::nullopt;
    counts.push_back(static_cast<int64_t>(next - first));
  }
  if (counts.empty()) return std::nullopt;
  counts.back() += static_cast<int64_t>(to.size() - next);
  return counts;
}

class Sinker {
 public:
  Value operator()(Value value) {
    const Node& node = value.node();
    if (node.op == Op::convolve || node.op == Op::convolve_bytes) kept_.insert(value);
    if (node.operands.empty() || has_trait(node.op, trait::library)) return {};
    const auto leader = std::ranges::find_if(node.operands, [&](Value operand) {
      return operand && is_pending(operand) &&
             (operand.rank() == value.rank() || operand == node.operands[0]);
    });
    if (leader != node.operands.end()) return sink(value, *leader);
    const auto is_kept = [&](Value operand) {
      return kept_.contains(operand) && operand.shape() == value.shape();
    };
    if (has_trait(node.op, trait::elementwise) && std::ranges::any_of(node.operands, is_kept))
      kept_.insert(value);
    const bool is_rearranged =
        has_trait(node.op, trait::view) || node.op == Op::cat || node.op == Op::pad;
    if (is_rearranged && kept_.contains(node.operands[0]) && !is_pending(value))
      kept_.insert(value);
    return {};
  }

 private:
  /// Whether the value is a permute that has yet to be moved.
  [[nodiscard]] bool is_pending(Value value) const {
    return value.op() == Op::permute && kept_.contains(value.operand(0));
  }

  Value pending(Value kept, Axes order) {
    kept_.insert(kept);
    return ops::permute(kept, std::move(order));
  }

  /// The operand that gives `x` when permuted by `order`, after broadcasting.
  static Value unpermuted(Value x, const Axes& order) {
    if (x.rank() == 0) return x;
    if (x.op() == Op::permute && x.attributes().axes == order) return x.operand(0);
    const Shape units(order.size() - x.shape().size(), 1);
    return ops::unpermute(ops::reshape(x, joined({units, x.shape()})), order);
  }

  Value sink(Value value, Value leader) {
    const Op op = value.op();
    const Axes& order = leader.attributes().axes;
    Values operands = value.node().operands;
    Attributes at = value.attributes();
    if (has_trait(op, trait::elementwise) || op == Op::cat || op == Op::pad || op == Op::slice) {
      if (leader.rank() != value.rank()) return {};
      for (Value& operand : operands) operand = unpermuted(operand, order);
      if (!has_trait(op, trait::elementwise)) at.axis = order[at.axis];
      return pending(ops::apply(op, std::move(operands), std::move(at)), order);
    }
    if (leader != operands[0]) return {};
    operands[0] = leader.operand(0);
    Axes counts(order.size(), 1);
    if (op == Op::permute) {
      for (int64_t& axis : at.axes) axis = order[axis];
      return pending(operands[0], at.axes);
    }
    if (op == Op::reshape) {
      const std::optional<Axes> splits = split_counts(leader.shape(), value.shape());
      if (!splits) return {};
      counts = *splits;
    } else if (op == Op::broadcast) {
      if (leader.rank() != value.rank()) return {};
    } else if (has_trait(op, trait::reduction)) {
      for (int64_t& axis : at.axes) {
        counts[axis] = at.keep_dims ? 1 : 0;
        axis = order[axis];
      }
      std::ranges::sort(at.axes);
    } else if (op == Op::restride || (op == Op::gather && operands.size() == 2)) {
      counts[at.axis] = value.rank() - leader.rank() + 1;
      at.axis = order[at.axis];
    } else {
      return {};
    }
    const Axes result_order = regrouped(order, counts);
    for (size_t axis = 0; (op == Op::reshape || op == Op::broadcast) && axis < at.shape.size();
         ++axis)
      at.shape[result_order[axis]] = value.shape()[axis];
    return pending(ops::apply(op, std::move(operands), std::move(at)), result_order);
  }

  std::unordered_set<Value> kept_;  ///< The values that are in the order that convolutions like.
};

}  // namespace

Graph keep_channels_last(const Graph& graph) {
  Sinker sinker;
  return rewrite_values(graph, [&](Value value) { return sinker(value); });
}

}  // namespace supple
