// Views, with as little shape arithmetic as is provably right.
#include <algorithm>

#include "base/fail.h"
#include "formats/onnx/export/exporter.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

/// The axes of size 1 that leave `shorter` when they are taken out of `longer`.
std::optional<Axes> extra_units(const Shape& longer, const Shape& shorter) {
  Axes units;
  size_t matched = 0;
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched]) {
      ++matched;
    } else if (longer[axis] == 1) {
      units.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(units) : std::nullopt;
}

/// In a constant shape, 0 copies the operand's size on that axis and -1 takes up the rest. That
/// has one answer only if no other size can be 0.
std::optional<Axes> constant_shape(const Shape& from, const Shape& to) {
  Axes shape;
  bool may_be_empty = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const bool is_positive = sym::provably_less(0, to[axis]);
    const bool is_copied = axis < from.size() && from[axis] == to[axis];
    shape.push_back(is_copied ? 0 : -1);
    if (to[axis].is_constant() && is_positive) shape.back() = to[axis].constant();
    may_be_empty = may_be_empty || (shape.back() == 0 && !is_positive);
  }
  const auto inferred = std::ranges::count(shape, -1);
  return inferred == 0 || (inferred == 1 && !may_be_empty) ? std::optional(shape) : std::nullopt;
}

Name emit_reshape(Exporter& out, Value value) {
  const Value x = value.operand(0);
  const std::optional<Axes> dropped = extra_units(x.shape(), value.shape());
  const bool folds = has_trait(x.op(), trait::reduction) || x.op() == Op::mean;
  if (folds && out.is_private(x, x.op())) {
    Shape kept = x.operand(0).shape();
    for (const int64_t axis : x.attributes().axes) kept[axis] = 1;
    Shape without = x.operand(0).shape();
    for (const int64_t axis : x.attributes().axes | std::views::reverse)
      without.erase(without.begin() + axis);
    if (value.shape() == kept || value.shape() == without)
      return emit_reduction(out, x.node(), value.shape() == kept);
  }
  if (dropped && dropped->size() == 1 && out.is_private(x, Op::slice)) {
    Shape without = x.shape();
    without.erase(without.begin() + x.attributes().axis);
    if (without == value.shape()) {
      if (std::optional<Name> selected = emit_selection(out, x)) return std::move(*selected);
    }
  }
  return reshaped(out, out[x], x.shape(), value.shape());
}

Name emit_broadcast(Exporter& out, Value value) {
  const Value x = value.operand(0);
  const std::optional<Number> number = single_number(x);
  if (!number || x.dtype() == DType::bf16)
    return expanded(out, out[x], x.dtype(), x.shape(), value.shape());
  return out.add("ConstantOfShape", {out.sizes().vector(value.shape())},
                 tensor_attribute("value", tensor_of(*number, x.dtype()).view({1}, {1})));
}

Name emit_restride(Exporter& out, Value value) {
  const Attributes& at = value.attributes();
  Sizes& sizes = out.sizes();
  Name places = sizes.scalar(at.start);
  for (size_t i = 0; i < at.shape.size(); ++i) {
    Name steps = out.add("Range", {sizes.scalar(0), sizes.scalar(at.shape[i]), sizes.scalar(1)});
    if (at.strides[i] != 1) steps = out.add("Mul", {steps, sizes.scalar(at.strides[i])});
    if (i > 0) places = out.add("Unsqueeze", {places, sizes.constants({-1})});
    places = i == 0 && at.start == 0 ? steps : out.add("Add", {places, steps});
  }
  return out.add("Gather", {out[value.operand(0)], places}, integer("axis", at.axis));
}

}  // namespace

Name reshaped(Exporter& out, const Name& x, const Shape& from, const Shape& to) {
  Sizes& sizes = out.sizes();
  if (from == to) return x;
  if (const auto axes = extra_units(from, to))
    return out.add("Squeeze", {x, sizes.constants(*axes)});
  if (const auto axes = extra_units(to, from))
    return out.add("Unsqueeze", {x, sizes.constants(*axes)});
  if (const auto shape = constant_shape(from, to))
    return out.add("Reshape", {x, sizes.constants(*shape)});
  for (int64_t axis = 0; to.size() == 2 && axis <= std::ssize(from); ++axis) {
    if (element_count(std::span(from).first(axis)) == to[0] &&
        element_count(std::span(from).subspan(axis)) == to[1])
      return out.add("Flatten", {x}, integer("axis", axis));
  }
  // Where just one size may be 0, it need not be computed.
  Shape shape = to;
  const auto may_be_zero = [](Expr size) { return !sym::provably_less(0, size); };
  const auto costliest = std::ranges::max_element(shape, {}, [&](Expr size) {
    return may_be_zero(size) ? sym::Range::highest : size.weight();
  });
  if (std::ranges::count_if(shape, may_be_zero) <= 1 && costliest->weight() > 1) {
    *costliest = -1;
    return out.add("Reshape", {x, sizes.vector(shape)});
  }
  return out.add("Reshape", {x, sizes.vector(to)}, integer("allowzero", 1));
}

Name permuted(Exporter& out, const Name& x, const Axes& axes) {
  return std::ranges::is_sorted(axes) ? x : out.add("Transpose", {x}, integers("perm", axes));
}

Name expanded(Exporter& out, const Name& x, DType dtype, const Shape& from, const Shape& to) {
  if (from == to) return x;
  Shape shape = to;
  for (int64_t back = 1; back <= std::ssize(from); ++back) {
    if (from.end()[-back] == to.end()[-back] && !from.end()[-back].is_constant())
      shape.end()[-back] = 1;
  }
  const DType carrier = dtype == DType::bf16 ? DType::f32 : dtype;
  return out.cast(out.add("Expand", {out.cast(x, dtype, carrier), out.sizes().vector(shape)}),
                  carrier, dtype);
}

Name emit_view(Exporter& out, const Node& node) {
  switch (node.op) {
    case Op::reshape: return emit_reshape(out, node);
    case Op::permute: return permuted(out, out[node.operands[0]], node.attributes.axes);
    case Op::slice: return emit_slice(out, node);
    case Op::broadcast: return emit_broadcast(out, node);
    case Op::restride: return emit_restride(out, node);
    default: fail("ONNX has no such op");
  }
}

}  // namespace supple::onnx
