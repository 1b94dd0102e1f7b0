#include "ir/infer.h"

#include <algorithm>

#include "ir/rules.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple {
namespace {

using sym::Relation;

void check_operands(Node& node) {
  const OpInfo& row = info(node.op);
  if (!row.variadic && node.operands.size() > row.operands.size()) {
    fail("takes {} operands, not {}", row.operands.size(), node.operands.size());
  }
  node.operands.resize(std::max(node.operands.size(), row.operands.size()));
  const size_t regions = has_trait(node.op, trait::two_regions)
                             ? 2
                             : static_cast<size_t>(has_trait(node.op, trait::one_region));
  if (node.regions.size() != regions)
    fail("takes {} regions, not {}", regions, node.regions.size());
  for (size_t position = 0; position < node.operands.size(); ++position) {
    const Value operand = node.operands[position];
    const Parameter parameter =
        position < row.operands.size() ? row.operands[position] : Parameter{"rest"};
    if (!operand && !parameter.optional) fail("the operand `{}` is missing", parameter.name);
    if (operand && node.op != Op::host_call &&
        operand.type().is_list() != has_trait(node.op, trait::takes_list)) {
      fail("the operand `{}` cannot be {}", parameter.name, operand.type());
    }
  }
}

/// Operands share a device, but for scalars and rank-0 CPU tensors, which go anywhere.
Device common_device(const Node& node) {
  std::optional<Type> first;
  for (const Value operand : node.operands) {
    if (!operand || (operand.rank() == 0 && operand.type().device == Device{})) continue;
    if (!first) first = operand.type();
    if (first->device != operand.type().device) {
      fail("{} is on {} but {} is on {}", *first, first->device, operand.type(),
           operand.type().device);
    }
  }
  return first ? first->device : node.attributes.device;
}

rules::Types apply_rule(Node& node) {
  // NOLINTBEGIN(bugprone-branch-clone): several ops share a rule.
  switch (node.op) {
#define SUPPLE_PRIMITIVE(name, rule, ...) \
  case Op::name: return rules::rule(node);
#define SUPPLE_COMPOSITE(name, rule, ...) \
  case Op::name: return rules::rule(node);
#include "ir/ops.def"
    default: return rules::elementwise(node);
  }
  // NOLINTEND(bugprone-branch-clone)
}

/// A table cut to a sequence's length, `min(n, 512)`, broadcasts with `n` only when `n <= 512`.
bool require_within_table(Graph& graph, Expr length, Expr cut, FunctionRef<std::string()> reason) {
  if (cut.kind() != sym::Kind::min || cut.node().operands.size() != 2) return false;
  const std::vector<Expr>& sides = cut.node().operands;
  const Expr limit = sides[0] == length ? sides[1] : sides[0];
  if (std::ranges::count(sides, length) == 0 || !sym::provably_less(1, limit)) return false;
  graph.require({Relation::at_most, length, limit}, reason);
  return true;
}

Expr broadcast_sizes(Graph& graph, Expr a, Expr b, FunctionRef<std::string()> reason) {
  a = sym::simplify(a);
  b = sym::simplify(b);
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (require_within_table(graph, a, b, reason)) return a;
  if (require_within_table(graph, b, a, reason)) return b;
  const Expr result = sym::broadcast(a, b);
  // A size that the result picks over the other need not be checked against it.
  for (const Expr size : {a, b}) graph.require({Relation::expands, size, result}, reason);
  return result;
}

}  // namespace

void infer_types(Node& node) {
  check_operands(node);
  const Device device = common_device(node);
  node.types = apply_rule(node);
  if (!node.regions.empty() || node.op == Op::host_call) return;
  for (Type& type : node.types) type.device = device;
}

Shape broadcast_shapes(Graph& graph, std::span<const Shape> shapes) {
  const auto reason = [&] {
    return "cannot broadcast " +
           join(shapes, " with ", [](const Shape& shape) { return "[" + join(shape) + "]"; });
  };
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    const size_t skipped = result.size() - shape.size();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      result[skipped + axis] = broadcast_sizes(graph, result[skipped + axis], shape[axis], reason);
    }
  }
  return result;
}

Expr count_windows(Graph& graph, Expr length, Expr size, Expr stride, Expr dilation) {
  for (const Expr setting : {size, stride, dilation}) {
    graph.require({Relation::at_most, 1, setting},
                  [] { return "a window's size, stride and dilation must be positive"; });
  }
  const Expr span = (size - 1) * dilation + 1;
  graph.require({Relation::at_most, span, length}, [&] {
    return strformat("a window that spans {} does not fit in {}", span, length);
  });
  return stride == 1 ? length - (span - 1) : sym::floor_div(length - span, stride) + 1;
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

int64_t rules::settle_axis(Node& node) {
  return node.attributes.axis = normalize_axis(node.attributes.axis, node.operands[0].rank());
}

void rules::require_expands(const Node& node, Value value, const Shape& shape) {
  const auto reason = [&] {
    return strformat("cannot broadcast {} to [{}]", value.type(), join(shape));
  };
  if (value.shape().size() > shape.size()) fail("{}", reason());
  const size_t skipped = shape.size() - value.shape().size();
  for (size_t axis = 0; axis < value.shape().size(); ++axis) {
    node.graph->require({Relation::expands, value.shape()[axis], shape[skipped + axis]}, reason);
  }
}

}  // namespace supple
