#include "ops/regions.h"

#include <algorithm>

#include "ir/print.h"
#include "ops/known_values.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::ops {

RegionBuilder::RegionBuilder(Graph& outer)
    : outer_(outer), region_(outer.new_region()), outer_symbols_(outer.sizes().symbol_count()) {}

RegionBuilder RegionBuilder::sibling() const {
  RegionBuilder other(outer_);
  for (const Value argument : arguments_) other[argument];
  return other;
}

Value RegionBuilder::operator[](Value outer) {
  if (!outer) return outer;
  Value& inner = seen_[outer];
  if (inner) return inner;
  if (constant_of(outer) != nullptr) return inner = region_.add(outer.op(), {}, outer.attributes());
  if (const auto sizes = outer.type().is_scalar() ? std::nullopt : known_integers(outer)) {
    const Value listed = region_.add(Op::sizes, {}, {.shape = *sizes});
    return inner = reshape(cast(listed, outer.dtype()), outer.shape());
  }
  return inner = add_input(outer, outer.type());
}

Value RegionBuilder::add_input(Value argument, Type type) {
  if (argument) arguments_.push_back(argument);
  return region_.add_input(strformat("a{}", region_.inputs().size()), std::move(type));
}

Region RegionBuilder::finish(const Values& results) {
  for (const Value result : results)
    region_.add_output(default_output_name(region_.outputs().size()), result);
  region_.prune();
  return std::make_shared<Graph>(std::move(region_));
}

bool RegionBuilder::is_outer(Expr size) const {
  return std::ranges::all_of(sym::symbols_in(size),
                             [&](Expr symbol) { return symbol.node().number < outer_symbols_; });
}

Values RegionBuilder::branch(Value condition, const Values& results, RegionBuilder& other,
                             const Values& other_results) {
  for (const Value argument : std::span(other.arguments_).subspan(arguments_.size()))
    add_input(argument, argument.type());
  if (results.size() != other_results.size())
    fail("the branches return {} and {} values", results.size(), other_results.size());
  std::vector<Type> types;
  bool varies = false;
  for (size_t i = 0; i < results.size(); ++i) {
    Type& type = types.emplace_back(results[i].type());
    if (type.rank() != other_results[i].rank())
      fail("the branches return {} and {}, of different ranks", type, other_results[i].type());
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      Expr& size = type.shape[axis];
      if (is_outer(size) && sym::provably_equal(size, other_results[i].shape()[axis])) continue;
      size = outer_.new_symbol();
      varies = true;
    }
  }
  if (!varies) types.clear();
  arguments_.insert(arguments_.begin(), condition);
  return outer_
      .add(Op::if_, arguments_, {.results = std::move(types)},
           {finish(results), other.finish(other_results)})
      .results();
}

LoopBuilder::LoopBuilder(Graph& outer, const Values& starts, std::vector<Type> types)
    : RegionBuilder(outer), iteration_(cast(add_input({}, scalar_type(DType::i64)), DType::i64)) {
  for (size_t i = 0; i < starts.size(); ++i)
    carried_.push_back(add_input(starts[i], types.empty() ? starts[i].type() : types[i]));
}

Values LoopBuilder::repeat(Expr count, const Values& next, const Values& items) {
  Values results = {constant(region_, tensor_of(int64_t{1}, DType::boolean))};
  results.insert(results.end(), next.begin(), next.end());
  return add(size(outer_, count), count, std::move(results), items);
}

Values LoopBuilder::repeat_while(Value count, Value goes_on, const Values& next,
                                 const Values& items) {
  Values results = {goes_on};
  results.insert(results.end(), next.begin(), next.end());
  return add(count, items.empty() ? 0 : outer_.new_symbol(), std::move(results), items);
}

Values LoopBuilder::add(Value count, Expr turns, Values results, const Values& items) {
  std::vector<Type> types;
  Shape changing;
  for (size_t i = 0; i < carried_.size(); ++i) {
    Type& type = types.emplace_back(arguments_[i].type());
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      if (sym::provably_equal(type.shape[axis], carried_[i].shape()[axis])) continue;
      changing.push_back(carried_[i].shape()[axis]);
      type.shape[axis] = outer_.new_symbol();
    }
  }
  Values operands = arguments_;
  for (const Value item : items) {
    for (int64_t axis = 0; axis < item.rank(); ++axis) {
      const Expr size = item.shape()[axis];
      if (!is_outer(size) ||
          std::ranges::any_of(changing, [&](Expr symbol) { return sym::contains(size, symbol); }))
        fail("cannot stack a value from each turn, as the size of its axis {} may change", axis);
    }
    results.push_back(unsqueeze(item, 0));
    types.push_back(item.type().with_shape(joined({Shape{turns}, item.shape()})));
    operands.push_back(broadcast(constant(outer_, tensor_of(int64_t{0}, item.dtype())),
                                 joined({Shape{0}, item.shape()})));
  }
  if (items.empty() && changing.empty()) types.clear();
  operands.insert(operands.begin(), count);
  return outer_
      .add(Op::loop, std::move(operands), {.size = std::ssize(items), .results = std::move(types)},
           {finish(results)})
      .results();
}

}  // namespace supple::ops
