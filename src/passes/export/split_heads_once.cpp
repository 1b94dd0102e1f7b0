#include "passes/export/split_heads_once.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

/// The slice of a last axis that `heads` splits in two and permutes, if that cuts between heads.
Value piece_behind(Value heads) {
  if (heads.op() != Op::permute || heads.operand(0).op() != Op::reshape) return {};
  const Shape& split = heads.operand(0).shape();
  const Value piece = heads.operand(0).operand(0);
  const Attributes& at = piece.attributes();
  if (piece.op() != Op::slice || at.axis != piece.rank() - 1 || at.step != 1 ||
      heads.rank() != piece.rank() + 1)
    return {};
  const Expr width = split.back();
  const bool is_aligned =
      static_dims({width, at.start, at.size, piece.operand(0).shape().back()}) && width != 0 &&
      sym::mod(at.start, width) == 0 && sym::mod(piece.operand(0).shape().back(), width) == 0;
  return is_aligned && split[at.axis] * width == at.size &&
                 std::equal(split.begin(), split.end() - 2, piece.shape().begin())
             ? piece
             : Value();
}

Value cut_last(Value heads, Value piece) {
  const Axes& order = heads.attributes().axes;
  const int64_t axis = piece.attributes().axis;
  Shape shape = heads.operand(0).shape();
  const Expr count =
      std::exchange(shape[axis], sym::floor_div(piece.operand(0).shape().back(), shape.back()));
  const Value all = ops::permute(ops::reshape(piece.operand(0), shape), order);
  return ops::slice(all, std::ranges::find(order, axis) - order.begin(),
                    sym::floor_div(piece.attributes().start, shape.back()), count);
}

Value with_shared_split(Value value) {
  if (value.op() != Op::attention) return {};
  Values operands = value.node().operands;
  const Value first = piece_behind(operands[0]);
  for (Value& heads : std::span(operands).first(3)) {
    const Value piece = piece_behind(heads);
    if (!piece || piece.operand(0) != first.operand(0) ||
        heads.attributes() != value.operand(0).attributes() ||
        heads.operand(0).shape().back() != value.operand(0).operand(0).shape().back())
      return {};
    heads = cut_last(heads, piece);
  }
  return ops::apply(Op::attention, std::move(operands), value.attributes());
}

}  // namespace

Graph split_heads_once(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return with_shared_split(value); });
}

}  // namespace supple
