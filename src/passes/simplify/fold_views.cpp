#include "passes/simplify/fold_views.h"

#include <algorithm>
#include <array>

#include "ops/build.h"

namespace supple {
namespace {

bool is_nested(Value value, Op op) { return value.op() == op && value.operand(0).op() == op; }

Value drop_identity(Value value) {
  if (!has_trait(value.op(), trait::view) || value.type() != value.operand(0).type()) return {};
  if (value.op() == Op::restride) return {};
  const Attributes& at = value.attributes();
  const bool in_order = std::ranges::is_sorted(at.axes) && at.start == 0 && at.step == 1;
  return in_order ? value.operand(0) : Value();
}

Value merge_reshapes(Value value) {
  if (!is_nested(value, Op::reshape)) return {};
  return ops::reshape(value.operand(0).operand(0), value.shape());
}

Value merge_permutes(Value value) {
  if (!is_nested(value, Op::permute)) return {};
  Axes axes = value.attributes().axes;
  for (int64_t& axis : axes) axis = value.operand(0).attributes().axes[axis];
  return ops::permute(value.operand(0).operand(0), std::move(axes));
}

Value merge_broadcasts(Value value) {
  if (!is_nested(value, Op::broadcast)) return {};
  return ops::broadcast(value.operand(0).operand(0), value.shape());
}

Value merge_slices(Value value) {
  if (!is_nested(value, Op::slice)) return {};
  const Attributes& outer = value.attributes();
  const Attributes& inner = value.operand(0).attributes();
  // With other steps, an empty slice's merged start could be negative or overflow.
  if (outer.axis != inner.axis || inner.step != 1 || outer.step < 0) return {};
  return ops::slice(value.operand(0).operand(0), outer.axis, inner.start + outer.start, outer.size,
                    outer.step);
}

/// A permute that moves only axes of size 1 is a reshape, which can merge with its neighbours.
Value permute_of_units(Value value) {
  if (value.op() != Op::permute) return {};
  Axes moved = value.attributes().axes;
  std::erase_if(moved, [&](int64_t axis) { return value.operand(0).shape()[axis] == 1; });
  return std::ranges::is_sorted(moved) ? ops::reshape(value.operand(0), value.shape()) : Value();
}

/// PyTorch merges a batch into one axis to transpose its matrices, and then splits it again.
Value transpose_in_batch(Value value) {
  if (value.op() != Op::reshape || value.operand(0).op() != Op::permute) return {};
  const Value flat = value.operand(0).operand(0);
  if (value.operand(0).attributes().axes != Axes{0, 2, 1} || flat.op() != Op::reshape) return {};
  const Value x = flat.operand(0);
  Shape turned = x.shape();
  if (x.rank() < 2 || !std::equal(turned.end() - 2, turned.end(), flat.shape().begin() + 1))
    return {};
  std::swap(turned.end()[-1], turned.end()[-2]);
  return turned == value.shape() ? ops::transpose(x) : Value();
}

/// It does the same to multiply them, which would hide attention from its recogniser.
Value matmul_in_batch(Value value) {
  if (value.op() != Op::reshape || value.rank() < 4 || value.operand(0).op() != Op::matmul)
    return {};
  const Value flat = value.operand(0);
  const Shape batch(value.shape().begin(), value.shape().end() - 2);
  if (flat.rank() != 3 || flat.shape()[0] != element_count(batch) ||
      !std::equal(value.shape().end() - 2, value.shape().end(), flat.shape().begin() + 1))
    return {};
  const auto is_merged = [&](Value x) {
    return x.op() == Op::reshape && x.rank() == 3 && x.shape()[0] == flat.shape()[0];
  };
  if (!std::ranges::all_of(flat.node().operands, is_merged)) return {};
  Values operands;
  for (const Value x : flat.node().operands) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
    operands.push_back(ops::reshape(x.operand(0), shape));
  }
  return ops::apply(Op::matmul, operands, flat.attributes());
}

/// A linear layer whose input has gaps repeats its weight for each matrix of the batch. Only a
/// weight that stands alone is packed or rounded.
Value matmul_by_one_matrix(Value value) {
  if (value.op() != Op::matmul || value.operand(1).op() != Op::broadcast) return {};
  const Value x = value.operand(0);
  const Value matrix = value.operand(1).operand(0);
  const Shape& spread = value.operand(1).shape();
  if (matrix.shape() != Shape(spread.end() - 2, spread.end()) || x.rank() != value.rank() ||
      !std::equal(x.shape().begin(), x.shape().end() - 1, value.shape().begin()))
    return {};
  return ops::apply(Op::matmul, {x, matrix}, value.attributes());
}

}  // namespace

std::span<const Rule> view_rules() {
  static constexpr std::array rules = {
      Rule{"drop-identity-view", drop_identity},
      Rule{"merge-reshapes", merge_reshapes},
      Rule{"merge-permutes", merge_permutes},
      Rule{"merge-broadcasts", merge_broadcasts},
      Rule{"merge-slices", merge_slices},
      Rule{"permute-of-units", permute_of_units},
      Rule{"transpose-in-batch", transpose_in_batch},
      Rule{"matmul-in-batch", matmul_in_batch},
      Rule{"matmul-by-one-matrix", matmul_by_one_matrix},
  };
  return rules;
}

Graph fold_views(const Graph& graph) { return apply_rules(graph, view_rules()); }

}  // namespace supple
