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

/// Sizes must be provably equal, as a check made here would also bind calls that skip the region.
/// Where the node declares its results, a symbol stands for any size.
void expect_fit(const Node& node, const Type& actual, const Type& wanted, std::string_view what,
                size_t position) {
  const auto fits = [&](Expr size, Expr declared) {
    return sym::provably_equal(size, declared) ||
           (!node.attributes.results.empty() && declared.kind() == sym::Kind::symbol);
  };
  if (actual.dtype != wanted.dtype || actual.kind != wanted.kind ||
      actual.device != wanted.device || actual.is_list() ||
      !std::ranges::equal(actual.shape, wanted.shape, fits)) {
    fail("{} {} is {}, but should be {}", what, position, actual, wanted);
  }
}

Types declared_or(const Node& node, Types types) {
  const Types& declared = node.attributes.results;
  if (declared.empty()) return types;
  if (declared.size() != types.size())
    fail("it declares {} results, but has {}", declared.size(), types.size());
  return declared;
}

void expect_one(const Type& type, DType dtype, std::string_view what) {
  if (type.dtype != dtype || type.rank() != 0 || type.is_list()) {
    fail("{} must be one {}, not {}", what, dtype, type);
  }
}

void expect_inputs(const Node& node, const Graph& region, const Types& types) {
  if (region.inputs().size() != types.size()) {
    fail("a region takes {} inputs, but is given {}", region.inputs().size(), types.size());
  }
  for (size_t position = 0; position < types.size(); ++position) {
    expect_fit(node, types[position], region.inputs()[position].value.type(), "region input",
               position);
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
  for (const Region& region : node.regions) expect_inputs(node, *region, argument_types(node));
  const std::vector<Output>& taken = node.regions[0]->outputs();
  const std::vector<Output>& other = node.regions[1]->outputs();
  if (taken.size() != other.size()) {
    fail("the branches return {} and {} values", taken.size(), other.size());
  }
  Types types;
  for (const Output& output : taken) types.push_back(output.value.type());
  types = declared_or(node, std::move(types));
  for (size_t i = 0; i < taken.size(); ++i) {
    expect_fit(node, taken[i].value.type(), types[i], "the first branch's result", i);
    expect_fit(node, other[i].value.type(), types[i], "the second branch's result", i);
  }
  return types;
}

Types loop(Node& node) {
  expect_one(node.operands[0].type(), DType::i64, "the count");
  const Graph& body = *node.regions[0];
  Types passed = argument_types(node);
  const Expr joined_count = node.attributes.size;
  if (!joined_count.is_constant() || joined_count.constant() < 0 ||
      joined_count.constant() > std::ssize(passed) ||
      (joined_count != 0 && node.attributes.results.empty())) {
    fail("it cannot join pieces to {} of its arguments", joined_count);
  }
  const Types heads(passed.end() - joined_count.constant(), passed.end());
  passed.resize(passed.size() - heads.size());
  passed.insert(passed.begin(), scalar_type(DType::i64));
  expect_inputs(node, body, passed);
  const size_t count = body.outputs().size();
  if (count < 2 || count <= heads.size() || count > passed.size() + heads.size())
    fail("the body must return a condition and 1 to {} carried values", node.operands.size() - 1);
  expect_one(body.outputs()[0].value.type(), DType::boolean, "the body's first result");
  Types given(passed.begin() + 1, passed.begin() + static_cast<int64_t>(count - heads.size()));
  given.insert(given.end(), heads.begin(), heads.end());
  Types types = declared_or(node, given);
  for (size_t i = 1; i < count; ++i) {
    Type made = body.outputs()[i].value.type();
    if (i + heads.size() < count) {
      expect_fit(node, made, body.inputs()[i].value.type(), "body result", i);
    } else if (made.rank() == 0 || given[i - 1].rank() == 0 || types[i - 1].rank() == 0) {
      fail("body result {} has no axis to join along", i);
    } else {
      made.shape[0] = given[i - 1].shape[0] = types[i - 1].shape[0];
    }
    expect_fit(node, made, types[i - 1], "body result", i);
    expect_fit(node, given[i - 1], types[i - 1], "the start of result", i);
  }
  return types;
}

Types read_size(Node& node) {
  expect_one(node.operands[0].type(), DType::i64, "the operand");
  if (node.operands.size() > 2 || (node.operands.size() == 2 && node.operands[1].rank() != 1))
    fail("counts among one vector, not {}", node.operands.back().type());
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
