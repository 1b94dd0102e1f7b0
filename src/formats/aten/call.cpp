#include "formats/aten/call.h"

#include <algorithm>

#include "ops/random.h"

namespace supple::aten {
namespace {

using Kind = Argument::Kind;

int64_t constant_in(Expr size, AtenCall::Name name) {
  if (!size.is_constant()) throw Unsupported{strformat("`{}` changes from call to call", name)};
  return size.constant();
}

}  // namespace

const TensorMeta& Scope::meta(const std::string& name) const {
  const auto found = spec.tensors.find(name);
  if (found == spec.tensors.end()) fail("the value {} has no recorded type", quote(name));
  return found->second;
}

std::optional<Axes> Scope::layout(const std::string& name) {
  if (const auto found = layouts.find(name); found != layouts.end()) return found->second;
  if (std::optional<Axes> order = dense_order(meta(name), symbols)) return order;
  const std::vector<int64_t>& hints = meta(name).stride_hints;
  if (hints.size() != meta(name).sizes.size() || std::ranges::count(hints, 0) > 0)
    return std::nullopt;
  Axes order = first_axes(std::ssize(hints));
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t axis) { return hints[axis]; });
  return order;
}

Value Scope::value(const Argument& argument) {
  if (argument.kind == Kind::tensor) return memory.read(argument.text);
  if (argument.kind != Kind::number) throw Unsupported{"an argument is no tensor and no number"};
  return symbols.scalar(argument.number);
}

const Argument* AtenCall::find(Name name) {
  const auto found = std::ranges::find(node_.arguments, name, &NamedArgument::name);
  if (found == node_.arguments.end()) return nullptr;
  read_.insert(found->name);
  return found->value.kind == Kind::none ? nullptr : &found->value;
}

const Argument& AtenCall::get(Name name) {
  const Argument* argument = find(name);
  if (argument == nullptr) throw Unsupported{strformat("`{}` is missing", name)};
  return *argument;
}

Value AtenCall::input() {
  return value(node_.arguments.empty() ? "self" : node_.arguments[0].name);
}

Value AtenCall::value(Name name, Number fallback) {
  return has(name) ? value(name) : ops::literal(graph(), fallback);
}

Values AtenCall::values(Name name) {
  Values items;
  for (const Argument& item : get(name).items)
    items.push_back(item.kind == Kind::none ? Value() : scope_.value(item));
  return items;
}

Expr AtenCall::size_of(const Argument& argument) {
  const bool is_real = argument.number.kind == Formula::Kind::number && argument.number.number &&
                       std::holds_alternative<double>(*argument.number.number);
  if (argument.kind != Kind::number || is_real) throw Unsupported{"an argument is no integer"};
  return scope_.symbols.size(argument.number);
}

Expr AtenCall::size(Name name, std::optional<Expr> fallback) {
  return fallback && !has(name) ? *fallback : size_of(get(name));
}

Shape AtenCall::sizes(Name name) {
  if (!is_list(name)) return has(name) ? Shape{size(name)} : Shape();
  Shape items;
  for (const Argument& item : get(name).items) items.push_back(size_of(item));
  return items;
}

int64_t AtenCall::integer(Name name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : constant_in(size(name), name);
}

Axes AtenCall::integers(Name name) {
  Axes items;
  for (const Expr size : sizes(name)) items.push_back(constant_in(size, name));
  return items;
}

double AtenCall::real(Name name, std::optional<double> fallback) {
  if (fallback && !has(name)) return *fallback;
  const std::optional<Number> number = single_number(value(name));
  if (!number) throw Unsupported{strformat("`{}` changes from call to call", name)};
  return as_real(*number);
}

std::string AtenCall::text(Name name, std::string_view fallback) {
  return has(name) ? get(name).text : std::string(fallback);
}

std::optional<DType> AtenCall::dtype(Name name) {
  if (!has(name)) return std::nullopt;
  if (!get(name).dtype) throw Unsupported{"its dtype is not supported"};
  return get(name).dtype;
}

int64_t AtenCall::axis(Value x, std::optional<int64_t> fallback, Name name) {
  return normalize_axis(integer(name, fallback), std::max<int64_t>(x.rank(), 1));
}

void AtenCall::expect_all_read() const {
  static const std::set<Name> harmless = {"device",       "layout",     "memory_format",
                                          "non_blocking", "pin_memory", "out"};
  for (const auto& [name, argument] : node_.arguments) {
    if (argument.kind != Kind::none && !read_.contains(name) && !harmless.contains(name))
      throw Unsupported{strformat("the argument `{}` is not supported", name)};
  }
}

DType AtenCall::recorded_dtype(size_t result, DType fallback) const {
  if (result >= node_.results.size() || node_.results[result].kind != Kind::tensor) return fallback;
  const std::optional<DType> dtype = scope_.meta(node_.results[result].text).dtype;
  if (!dtype) throw Unsupported{"its dtype is not supported"};
  return *dtype;
}

Shape AtenCall::sizes_of(const std::vector<Formula>& formulas) {
  Shape shape;
  for (const Formula& formula : formulas) shape.push_back(scope_.symbols.size(formula));
  return shape;
}

Shape AtenCall::recorded_shape(size_t result) {
  if (result >= node_.results.size()) fail("it has no result {}", result);
  return sizes_of(scope_.meta(node_.results[result].text).sizes);
}

Shape AtenCall::input_strides() {
  return sizes_of(scope_.meta(node_.arguments.at(0).value.text).strides);
}

std::pair<Value, Expr> AtenCall::storage() {
  const Value x = input();
  const std::string& name = node_.arguments[0].value.text;
  const Memory::Storage& whole = scope_.memory.storage(name);
  const auto order =
      whole.meta != nullptr ? dense_order(*whole.meta, scope_.symbols) : std::nullopt;
  // PyTorch could not run it for us either, as it would be given a copy.
  if (!order || whole.meta->offset != Formula{.number = int64_t{0}})
    fail("it reads the storage of {}, whose layout is not known", x.type());
  const StorageUse use = has("storage_offset") ? StorageUse::offsets : StorageUse::strides;
  if (whole.is_input) scope_.storage_use = std::max(scope_.storage_use, use);
  return {ops::flatten(ops::permute(whole.root, *order)),
          scope_.symbols.size(scope_.meta(name).offset)};
}

Value AtenCall::random_bits(const Shape& shape) {
  if (!scope_.seed) scope_.seed = graph().add(Op::seed, {});
  return ops::random_bits(scope_.seed, scope_.random_ops++, shape);
}

void require(Value beside, Expr lhs, sym::Relation relation, Expr rhs, const std::string& reason) {
  beside.graph().require({relation, lhs, rhs}, [&] { return reason; });
}

Value at_least_vector(Value x) { return x.rank() == 0 ? ops::reshape(x, {1}) : x; }

Shape per_axis(Shape sizes, int64_t count, std::optional<Expr> fallback) {
  if (sizes.empty() && fallback) sizes = {*fallback};
  if (sizes.size() == 1) sizes.assign(count, Expr(sizes[0]));
  if (std::ssize(sizes) != count) fail("[{}] should have {} sizes", join(sizes), count);
  return sizes;
}

}  // namespace supple::aten
