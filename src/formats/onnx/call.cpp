#include "formats/onnx/call.h"

#include <algorithm>

#include "formats/onnx/lookup.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"

namespace supple::onnx {

const std::vector<Datum>& OnnxCall::data() const {
  is_read_.assign(inputs_.size(), true);
  return inputs_;
}

const Datum& OnnxCall::datum(size_t position) const {
  static const Datum absent;
  if (position >= inputs_.size()) return absent;
  is_read_[position] = true;
  return inputs_[position];
}

Value OnnxCall::optional_input(size_t position) const {
  if (datum(position).is_sequence()) fail("it cannot take a sequence");
  return datum(position).value;
}

Value OnnxCall::input(size_t position) const {
  if (!optional_input(position)) fail("input {} is missing", position);
  return inputs_[position].value;
}

Value OnnxCall::input(size_t position, int64_t rank) const {
  const Value value = input(position);
  if (value.rank() != rank)
    fail("input {} should have rank {}, but is {}", position, rank, value.type());
  return value;
}

Values OnnxCall::alike_inputs(std::optional<size_t> count) const {
  if (count && inputs_.size() != *count) fail("it takes {} inputs, not {}", *count, inputs_.size());
  const Value first = input(0);
  for (size_t position = 1; position < inputs_.size(); ++position) {
    if (input(position).dtype() != first.dtype()) {
      fail("its inputs must have one dtype, but are {} and {}", first.type(),
           input(position).type());
    }
  }
  Values values;
  for (const Datum& datum : inputs_) values.push_back(datum.value);
  return values;
}

Shape OnnxCall::sizes(size_t position, Sign sign) const {
  const Value value = input(position);
  if (!is_integer(value.dtype())) fail("input {} must be integers, not {}", position, value.type());
  return scope_.sizes_in(value, sign);
}

Expr OnnxCall::size(size_t position, Sign sign) const {
  const Shape all = sizes(position, sign);
  if (all.size() != 1)
    fail("input {} must be one number, not {}", position, input(position).type());
  return all[0];
}

bool OnnxCall::is_fixed(size_t position) const {
  const Value value = optional_input(position);
  if (!value || constant_of(value) != nullptr) return true;
  const std::optional<Shape> known = ops::known_integers(value);
  return known && std::ranges::all_of(*known, &Expr::is_constant);
}

Axes OnnxCall::constants(size_t position) const {
  if (!is_fixed(position)) {
    fail("input {} ({}) must be the same in every call, but depends on the data or the sizes",
         position, quote(node_.inputs[position]));
  }
  Axes numbers;
  for (const Expr element : sizes(position)) numbers.push_back(element.constant());
  return numbers;
}

const AttributeProto* OnnxCall::attribute(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  if (found == node_.attributes.end()) return nullptr;
  read_.insert(found->name);
  return &*found;
}

const AttributeProto* OnnxCall::numeric(std::string_view name, bool is_list) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) return nullptr;
  if (!found->text.empty() || !found->texts.empty() || found->tensor || found->graph ||
      (!is_list && found->integers.size() + found->floats.size() > 1))
    fail("the attribute {} must be {}", quote(name), is_list ? "a list of numbers" : "a number");
  return found;
}

int64_t OnnxCall::integer(std::string_view name, std::optional<int64_t> fallback) {
  if (const AttributeProto* found = numeric(name, false)) {
    if (!found->floats.empty()) fail("the attribute {} must be an integer", quote(name));
    return found->integers.empty() ? 0 : found->integers[0];
  }
  if (!fallback) fail("the attribute {} is missing", quote(name));
  return *fallback;
}

int64_t OnnxCall::count(std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = integer(name, fallback);
  if (value < 1) fail("{} must be positive, not {}", name, value);
  return value;
}

int64_t OnnxCall::axis(int64_t rank, std::optional<int64_t> fallback) {
  return normalize_axis(integer("axis", fallback), rank);
}

std::string_view OnnxCall::choice(std::string_view name,
                                  std::initializer_list<std::string_view> options) {
  const std::string_view given = text(name, *options.begin());
  if (std::ranges::count(options, given) == 0)
    fail("{}={} is not supported; it may be {}", name, quote(given), join(options));
  return given;
}

const GraphProto& OnnxCall::subgraph(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr || !found->graph) fail("the attribute {} is missing", quote(name));
  return *found->graph;
}

std::optional<double> OnnxCall::real(std::string_view name) {
  const AttributeProto* found = numeric(name, false);
  if (found == nullptr) return std::nullopt;
  if (!found->integers.empty()) return found->integers[0];
  return found->floats.empty() ? 0 : found->floats[0];
}

std::optional<std::vector<float>> OnnxCall::reals(std::string_view name) {
  const AttributeProto* found = numeric(name, true);
  if (found == nullptr) return std::nullopt;
  std::vector<float> numbers = found->floats;
  numbers.insert(numbers.end(), found->integers.begin(), found->integers.end());
  return numbers;
}

std::string_view OnnxCall::text(std::string_view name, std::string_view fallback) {
  const AttributeProto* found = attribute(name);
  return found != nullptr ? found->text : fallback;
}

std::optional<Axes> OnnxCall::integers(std::string_view name) {
  const AttributeProto* found = numeric(name, true);
  if (found == nullptr) return std::nullopt;
  if (!found->floats.empty()) fail("the attribute {} must be a list of integers", quote(name));
  return found->integers;
}

std::optional<Tensor> OnnxCall::tensor(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) return std::nullopt;
  if (!found->tensor) fail("the attribute {} must be a tensor", quote(name));
  return scope_.session().tensors.load(*found->tensor);
}

std::optional<Axes> OnnxCall::attribute_or_input(std::string_view name, size_t position) {
  return optional_input(position) ? constants(position) : integers(name);
}

void OnnxCall::expect_default(std::string_view name, int64_t value) {
  if (integer(name, value) != value) fail("{}={} is not supported yet", name, integer(name));
}

Results OnnxCall::convert_as(std::string_view op, const Values& inputs) {
  OnnxCall other(node_, {inputs.begin(), inputs.end()}, scope_);
  Results results = (*find_converter(op))(other);
  read_.merge(other.read_);
  return results;
}

void OnnxCall::expect_all_read() const {
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (!is_read_[position] && (inputs_[position].value || inputs_[position].items))
      fail("input {} ({}) is not supported", position, quote(node_.inputs[position]));
  }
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

Axes axes_from(Value x, int64_t first) {
  if (first < 0 || first > x.rank()) fail("{} has no axis {}", x.type(), first);
  Axes axes = first_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

Value expect_shape(Value x, const Shape& shape, std::string_view what) {
  const auto reason = [&] {
    return strformat("{} should be [{}], but is {}", what, join(shape), x.type());
  };
  if (x.shape().size() != shape.size()) fail("{}", reason());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    x.graph().require({sym::Relation::equal, x.shape()[axis], shape[axis]}, reason);
  return ops::reshape(x, shape);
}

Value expect_below(Value x, Expr count) { return ops::take(ops::iota(x.graph(), count), 0, x); }

int64_t fixed(Expr size, std::string_view what) {
  if (!size.is_constant()) fail("{} must be the same in every call, but is {}", what, size);
  return size.constant();
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Axes order = first_axes(x.rank());
  from = normalize_axis(from, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return ops::permute(x, std::move(order));
}

Value as_matrix(Value x, int64_t axis) {
  const std::span<const Expr> shape = x.shape();
  const size_t cut = axis == x.rank() ? axis : normalize_axis(axis, x.rank());
  return ops::reshape(x, {element_count(shape.first(cut)), element_count(shape.subspan(cut))});
}

}  // namespace supple::onnx
