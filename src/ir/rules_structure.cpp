// Inference for lists, effects and the ops that hold regions.
#include "ir/rules.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::rules {
namespace {

using sym::Relation;

constexpr int64_t max_results = 1 << 16;

Type list_of(Type item, Expr length) {
  item.kind = Type::Kind::list;
  item.length = length;
  return item;
}

Type item_type(const Type& list, Expr position) {
  Shape shape = list.shape;
  for (Expr& size : shape) {
    size =
        sym::substitute(size, [&](Expr x) { return x.kind() == sym::Kind::index ? position : x; });
  }
  return list.with_shape(std::move(shape));
}

/// Sizes must be provably equal: a check made here would also bind calls that skip the region.
void expect_same(const Type& actual, const Type& wanted, std::string_view what, size_t position) {
  const bool same = actual.dtype == wanted.dtype && actual.kind == wanted.kind &&
                    actual.device == wanted.device && !actual.is_list() &&
                    std::ranges::equal(actual.shape, wanted.shape, sym::provably_equal);
  if (!same) fail("{} {} is {}, but should be {}", what, position, actual, wanted);
}

void expect_one(const Type& type, DType dtype, std::string_view what) {
  if (type.dtype != dtype || type.rank() != 0 || type.is_list()) {
    fail("{} must be one {}, not {}", what, dtype, type);
  }
}

void expect_inputs(const Graph& region, const Types& types) {
  if (region.inputs().size() != types.size()) {
    fail("a region takes {} inputs, but is given {}", region.inputs().size(), types.size());
  }
  for (size_t position = 0; position < types.size(); ++position) {
    expect_same(region.inputs()[position].value.type(), types[position], "region input", position);
  }
}

Types argument_types(const Node& node) {
  Types types;
  for (const Value argument : std::span(node.operands).subspan(1)) types.push_back(argument.type());
  return types;
}

}  // namespace

Types split(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  const Expr piece = node.attributes.size;
  require(node, 1, Relation::at_most, piece, "pieces cannot have size {}", piece);
  // As in PyTorch, an empty axis gives one empty piece.
  const Expr length = sym::max(sym::ceil_div(x.shape()[axis], piece), 1);
  Shape shape = x.shape();
  shape[axis] = sym::min(piece, shape[axis] - item_position(node.graph->sizes(), length) * piece);
  return {list_of(x.type().with_shape(std::move(shape)), length)};
}

Types unbind(Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = settle_axis(node);
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return {list_of(x.type().with_shape(std::move(shape)), x.shape()[axis])};
}

Types item(Node& node) {
  const Type& list = node.operands[0].type();
  const Expr position = node.attributes.start;
  constexpr std::string_view missing = "{} has no item {}";
  require(node, 0, Relation::at_most, position, missing, list, position);
  require(node, position + 1, Relation::at_most, list.length, missing, list, position);
  return {item_type(list, position)};
}

Types unpack(Node& node) {
  const Type& list = node.operands[0].type();
  const Expr count = node.attributes.size;
  if (!count.is_constant() || count.constant() < 1 || count.constant() > max_results) {
    fail("the size must be a constant from 1 to {}, not {}", max_results, count);
  }
  require(node, list.length, Relation::equal, count, "{} does not have {} items", list, count);
  Types types;
  for (int64_t position = 0; position < count.constant(); ++position) {
    types.push_back(item_type(list, position));
  }
  return types;
}

Types branch(Node& node) {
  expect_one(node.operands[0].type(), DType::boolean, "the condition");
  for (const Region& region : node.regions) expect_inputs(*region, argument_types(node));
  const std::vector<Output>& taken = node.regions[0]->outputs();
  const std::vector<Output>& other = node.regions[1]->outputs();
  if (taken.size() != other.size()) {
    fail("the branches return {} and {} values", taken.size(), other.size());
  }
  Types types;
  for (size_t position = 0; position < taken.size(); ++position) {
    types.push_back(taken[position].value.type());
    expect_same(other[position].value.type(), types.back(), "the second branch's result", position);
  }
  return types;
}

Types loop(Node& node) {
  expect_one(node.operands[0].type(), DType::i64, "the count");
  const Graph& body = *node.regions[0];
  Types types = argument_types(node);
  types.insert(types.begin(), scalar_type(DType::i64));
  expect_inputs(body, types);
  if (body.outputs().size() < 2 || body.outputs().size() > types.size()) {
    fail("the body must return a condition and 1 to {} carried values", types.size() - 1);
  }
  expect_one(body.outputs()[0].value.type(), DType::boolean, "the body's first result");
  for (size_t position = 1; position < body.outputs().size(); ++position) {
    expect_same(body.outputs()[position].value.type(), types[position], "body result", position);
  }
  return {types.begin() + 1, types.begin() + std::ssize(body.outputs())};
}

Types read_size(Node& node) {
  expect_one(node.operands[0].type(), DType::i64, "the operand");
  const Expr size = node.attributes.size;
  if (size.kind() != sym::Kind::symbol || node.graph->is_known_at_entry(size))
    fail("needs a new symbol, not {}", size);
  return {scalar_type(DType::i64)};
}

Types host_call(Node& node) {
  if (!node.attributes.host) fail("the function is missing");
  return node.attributes.results;
}

}  // namespace supple::rules
