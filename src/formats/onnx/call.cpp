#include "formats/onnx/call.h"

#include <algorithm>

#include "ir/infer.h"
#include "ops/known_values.h"

namespace supple::onnx {

Value Call::optional_input(size_t position) const {
  return position < inputs_.size() ? inputs_[position] : Value();
}

Value Call::input(size_t position) const {
  if (!optional_input(position)) fail("input {} is missing", position);
  return inputs_[position];
}

Values Call::alike_inputs(std::optional<size_t> count) const {
  if (count && inputs_.size() != *count) fail("it takes {} inputs, not {}", *count, inputs_.size());
  const Value first = input(0);
  for (size_t position = 1; position < inputs_.size(); ++position) {
    if (input(position).dtype() != first.dtype()) {
      fail("its inputs must have one dtype, but are {} and {}", first.type(),
           input(position).type());
    }
  }
  return inputs_;
}

Shape Call::sizes(size_t position) const {
  const Value value = input(position);
  if (!is_integer(value.dtype())) fail("input {} must be integers, not {}", position, value.type());
  if (const Tensor* tensor = constant_of(value)) {
    Shape elements;
    for (int64_t i = 0; i < tensor->element_count(); ++i)
      elements.emplace_back(std::get<int64_t>(element_at(*tensor, i)));
    return elements;
  }
  std::optional<Shape> known = ops::known_integers(value);
  if (!known) {
    fail(
        "input {} ({}) sets a size but depends on the data in a tensor, which is not supported yet",
        position, quote(node_.inputs[position]));
  }
  return std::move(*known);
}

Expr Call::size(size_t position) const {
  const Shape all = sizes(position);
  if (all.size() != 1)
    fail("input {} must be one number, not {}", position, input(position).type());
  return all[0];
}

Axes Call::constants(size_t position) const {
  Axes numbers;
  for (const Expr element : sizes(position)) {
    if (!element.is_constant()) fail("input {} must be constant, but holds {}", position, element);
    numbers.push_back(element.constant());
  }
  return numbers;
}

const AttributeProto* Call::attribute(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  if (found == node_.attributes.end()) return nullptr;
  read_.insert(found->name);
  return &*found;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  if (const AttributeProto* found = attribute(name))
    return found->integers.empty() ? 0 : found->integers[0];
  if (!fallback) fail("the attribute {} is missing", quote(name));
  return *fallback;
}

std::optional<double> Call::real(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) return std::nullopt;
  return found->floats.empty() ? 0 : found->floats[0];
}

std::string_view Call::text(std::string_view name, std::string_view fallback) {
  const AttributeProto* found = attribute(name);
  return found != nullptr ? found->text : fallback;
}

std::optional<Axes> Call::integers(std::string_view name) {
  const AttributeProto* found = attribute(name);
  return found != nullptr ? std::optional(found->integers) : std::nullopt;
}

std::optional<Tensor> Call::tensor(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr || !found->tensor) return std::nullopt;
  return tensors_.load(*found->tensor);
}

std::optional<Axes> Call::attribute_or_input(std::string_view name, size_t position) {
  return optional_input(position) ? constants(position) : integers(name);
}

void Call::expect_default(std::string_view name, int64_t value) {
  if (integer(name, value) != value) fail("{}={} is not supported yet", name, integer(name));
}

void Call::expect_all_attributes_read() const {
  for (const AttributeProto& given : node_.attributes) {
    if (!read_.contains(given.name)) fail("the attribute {} is not supported", quote(given.name));
  }
}

Axes sorted_axes(Axes axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("the axes [{}] repeat", join(axes));
  return axes;
}

Value as_matrix(Value x, int64_t axis) {
  const std::span<const Expr> shape = x.shape();
  const size_t cut = axis == x.rank() ? axis : normalize_axis(axis, x.rank());
  return ops::reshape(x, {element_count(shape.first(cut)), element_count(shape.subspan(cut))});
}

}  // namespace supple::onnx
