// Building `if` and `loop` nodes whose regions read values from outside.
#pragma once

#include <unordered_map>

#include "ops/build.h"

namespace supple::ops {

class RegionBuilder {
 public:
  explicit RegionBuilder(Graph& outer);

  [[nodiscard]] Graph& graph() { return region_; }
  /// A value of the outer graph as the region sees it. Constants and sizes are made anew, so that
  /// passes still know them, and any other value becomes an input.
  Value operator[](Value outer);

  /// The other branch of an `if`, once this one is built.
  [[nodiscard]] RegionBuilder sibling() const;
  /// Adds an `if` between this region and its sibling, which return these results.
  Values branch(Value condition, const Values& results, RegionBuilder& other,
                const Values& other_results);

 protected:
  Value add_input(Value argument, Type type);
  Region finish(const Values& results);
  /// Whether the outer graph knows the size.
  [[nodiscard]] bool is_outer(Expr size) const;

  Graph& outer_;
  Graph region_;
  int64_t outer_symbols_;
  Values arguments_;
  std::unordered_map<Value, Value> seen_;
};

class LoopBuilder : public RegionBuilder {
 public:
  /// `types` are those of the carried values inside, if they have new symbols for sizes that
  /// change.
  LoopBuilder(Graph& outer, const Values& starts, std::vector<Type> types = {});

  /// An i64 tensor of rank 0.
  [[nodiscard]] Value iteration() const { return iteration_; }
  [[nodiscard]] const Values& carried() const { return carried_; }

  /// Adds a loop of `count` turns. Its results are the carried values, and then each of `items`
  /// from all the turns, stacked along a new first axis.
  Values repeat(Expr count, const Values& next, const Values& items = {});
  /// The same with at most `count` turns, which stops once `goes_on` is false.
  Values repeat_while(Value count, Value goes_on, const Values& next, const Values& items);

 private:
  Values add(Value count, Expr turns, Values results, const Values& items);

  Value iteration_;
  Values carried_;
};

}  // namespace supple::ops
