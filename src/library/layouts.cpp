#include "library/layouts.h"

#include "base/panels.h"
#include "ir/constant.h"
#include "library/descriptor.h"

namespace supple::library {

StridedView Layouts::view(Value value, const Shape& shape, Reads reads) {
  return view_that_suits(
      value, shape, reads, [](const Shape& /*strides*/) { return true; }, first_axes(value.rank()));
}

StridedView Layouts::rows(Value value, Reads reads) {
  // What is yet to be computed may as well be written in the order in which it is read.
  Value source = value;
  while (!is_stored(value) && reads == Reads::halves_too && is_widening(value))
    value = value.operand(0);
  while (!is_stored(source) && viewed_by(source, reads)) source = viewed_by(source, reads);
  if (is_stored(source)) {
    StridedView found = view(value, value.shape(), reads);
    if (found.strides.back() == 1 || value.shape().back() == 1) return found;
  }
  store_operand(value);
  return view(value, value.shape());
}

StridedView Layouts::dense_in_order(Value value, const Axes& order) {
  const auto suit = [&](const Shape& strides) {
    Shape sizes;
    Shape steps;
    for (const int64_t axis : order) {
      sizes.push_back(value.shape()[axis]);
      steps.push_back(strides[axis]);
    }
    return merged_stride(sizes, steps) == Expr(1);
  };
  return view_that_suits(value, value.shape(), Reads::own_dtype, suit, order);
}

StridedView Layouts::dense(Value value, const Shape& shape) {
  // A reshape keeps the order of elements.
  while (value.op() == Op::reshape && !is_stored(value) && !writes_any_order(value.operand(0).op()))
    value = value.operand(0);
  store_operand(value);
  return row_major(value, shape);
}

Value viewed_by(Value value, Reads reads) {
  const bool is_view =
      has_trait(value.op(), trait::view) || (reads == Reads::halves_too && is_widening(value));
  return is_view ? value.operand(0) : Value();
}

Shape with_batch(const Node& node, Value operand) {
  const std::span<const Expr> result = node.types[0].shape;
  return joined({result.first(result.size() - 2), std::span(operand.shape()).last(2)});
}

std::optional<StridedView> packed_view(Value weight, const Shape& shape, int64_t panel_width) {
  Value matrix = is_widening(weight) ? weight.operand(0) : weight;
  const Attributes& at = matrix.attributes();
  // A slice drops the rows that pad the last word.
  if (matrix.op() == Op::slice && at.axis == 0 && at.start == 0 && at.step == 1)
    matrix = matrix.operand(0);
  const Tensor* panels = matrix.op() == Op::from_panels ? constant_of(matrix.operand(0)) : nullptr;
  const WeightFormat* format = panels != nullptr ? format_holding(panels->dtype()) : nullptr;
  const std::optional<Dims> sizes = static_dims(weight.shape());
  if (format == nullptr || !sizes ||
      panels->shape() != panel_shape(*sizes, panel_width, format->word_terms))
    return std::nullopt;
  return StridedView{matrix.operand(0), 0, shape, Shape(shape.size()), format};
}

std::optional<Expr> merged_stride(std::span<const Expr> shape, std::span<const Expr> strides) {
  std::optional<Expr> stride;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!stride) stride = strides[axis];
    if (strides[axis] != *stride * element_count(shape.subspan(axis + 1))) return std::nullopt;
  }
  return stride.value_or(0);
}

StridedView row_major(Value value, const Shape& shape) {
  StridedView view{value, 0, shape};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    view.strides.push_back(element_count(std::span(shape).subspan(axis + 1)));
  return view;
}

}  // namespace supple::library
