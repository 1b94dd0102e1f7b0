// Size expressions against brute force: each random expression is also a table of its values.
#include <gmock/gmock.h>

#include <cmath>

#include "support.h"
#include "sym/constraint.h"
#include "sym/context.h"
#include "sym/evaluator.h"
#include "sym/prove.h"

namespace supple::sym {
namespace {

using test::Random;

/// Values of the symbols a and b, and of the indices i < a and j < 4.
using Point = std::array<int64_t, 4>;

struct Sample {
  Expr expr;
  std::vector<int64_t> values;  ///< One for each point, computed with plain integers.
};

class World {
 public:
  World(int seed, bool with_indices)
      : random_(seed), variables_{context_.symbol("a"), context_.symbol("b")} {
    if (with_indices)
      variables_.insert(variables_.end(), {context_.index(0, variables_[0]), context_.index(1, 4)});
    for (int64_t a = 0; a <= (with_indices ? 4 : 9); ++a) {
      for (int64_t b = 0; b <= (with_indices ? 3 : 9); ++b) {
        for (int64_t i = 0; i < (with_indices ? 4 * a : 1); ++i)
          points_.push_back({a, b, i / 4, i % 4});
      }
    }
  }

  [[nodiscard]] size_t size() const { return points_.size(); }
  Random& random() { return random_; }

  [[nodiscard]] int64_t at(Expr expr, size_t point) const {
    const auto value_of = [&](Expr x) {
      return Expr(points_[point][std::ranges::find(variables_, x) - variables_.begin()]);
    };
    return substitute(expr, value_of).constant();
  }

  Sample sample(int depth) {
    if (depth == 0 || random_.one_in(6))
      return random_.one_in(3) ? constant(random_.between(-4, 8)) : variable();
    const Sample x = sample(depth - 1);
    const Sample y = sample(depth - 1);
    switch (random_.between(0, 9)) {
      case 0:
      case 1: return zip(x.expr + y.expr, x, y, std::plus<>());
      case 2: return zip(x.expr - y.expr, x, y, std::minus<>());
      case 3: return zip(x.expr * y.expr, x, y, std::multiplies<>());
      case 4:
        return zip(min(x.expr, y.expr), x, y, [](int64_t p, int64_t q) { return std::min(p, q); });
      case 5:
        return zip(max(x.expr, y.expr), x, y, [](int64_t p, int64_t q) { return std::max(p, q); });
      case 6:
        return zip(select(x.expr, y.expr, 3), x, y,
                   [](int64_t p, int64_t q) { return p > 0 ? q : 3; });
      case 7: return divide(x, mod, [](double p, double q) { return p - q * std::floor(p / q); });
      default: return divide(x, floor_div, [](double p, double q) { return std::floor(p / q); });
    }
  }

 private:
  Sample constant(int64_t value) const { return {value, std::vector(size(), value)}; }

  Sample variable() {
    const int64_t which = random_.between(0, std::ssize(variables_) - 1);
    Sample result{variables_[which]};
    for (const Point& point : points_) result.values.push_back(point[which]);
    return result;
  }

  static Sample zip(Expr expr, const Sample& x, const Sample& y, const auto& combine) {
    Sample result{expr};
    for (size_t i = 0; i < x.values.size(); ++i)
      result.values.push_back(static_cast<int64_t>(combine(x.values[i], y.values[i])));
    return result;
  }

  Sample divide(const Sample& x, Expr (*symbolic)(Expr, Expr), double (*plain)(double, double)) {
    Sample divisor = constant(random_.pick<int64_t>({1, 2, 3, 4, 8}));
    if (random_.one_in(3)) {
      const Sample size = variable();
      divisor = zip((size.expr + 1) * divisor.expr, size, divisor,
                    [](int64_t p, int64_t q) { return (p + 1) * q; });
    }
    return zip(symbolic(x.expr, divisor.expr), x, divisor, plain);
  }

  Random random_;
  Context context_;
  std::vector<Expr> variables_;
  std::vector<Point> points_;
};

TEST(SymProperty, CanonicalFormAndRangeKeepTheValue) {
  for (int seed = 0; seed < test::seed_count(3000); ++seed) {
    World world(seed, seed % 2 == 0);
    const Sample x = world.sample(3);
    for (size_t point = 0; point < world.size(); ++point) {
      ASSERT_EQ(world.at(x.expr, point), x.values[point]) << seed << ": " << to_string(x.expr);
      ASSERT_TRUE(x.expr.range().contains(x.values[point])) << seed << ": " << to_string(x.expr);
    }
  }
}

TEST(SymProperty, WhatIsProvedIsTrue) {
  int proved = 0;
  for (int seed = 0; seed < test::seed_count(3000); ++seed) {
    World world(seed, seed % 2 == 0);
    const Sample x = world.sample(2);
    const Sample y = world.sample(2);
    const bool at_most = provably_at_most(x.expr, y.expr);
    const bool differ = provably_differ(x.expr, y.expr);
    const bool equal = provably_equal(x.expr, y.expr);
    const bool is_even = provably_divides(2, x.expr);
    proved += static_cast<int>(at_most);
    for (size_t point = 0; point < world.size(); ++point) {
      const int64_t p = x.values[point];
      const int64_t q = y.values[point];
      ASSERT_TRUE((!at_most || p <= q) && (!differ || p != q) && (!equal || p == q) &&
                  (!is_even || p % 2 == 0))
          << seed << ": " << to_string(x.expr) << " and " << to_string(y.expr);
    }
  }
  EXPECT_GT(proved, 300);
}

TEST(SymProperty, FactsChangeNoValueWhereTheyHold) {
  int changed = 0;
  for (int seed = 0; seed < test::seed_count(3000); ++seed) {
    World world(seed, false);
    const Sample x = world.sample(3);
    std::vector<bool> valid(world.size(), true);
    for (int fact = 0; fact < 2; ++fact) {
      const Sample lhs = world.sample(2);
      const Sample rhs = world.sample(1);
      const auto relation =
          world.random().pick<Relation>({Relation::equal, Relation::at_most, Relation::expands});
      std::vector<bool> next = valid;
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = next[i] && holds(relation, lhs.values[i], rhs.values[i]);
      if (std::ranges::count(next, true) == 0) continue;
      const Constraint constraint = simplify({relation, lhs.expr, rhs.expr});
      ASSERT_FALSE(provably_fails(constraint)) << seed;
      ASSERT_TRUE(!provably_holds(constraint) || next == valid) << seed;
      assume(constraint);
      valid = next;
    }
    const Expr simple = simplify(x.expr);
    changed += static_cast<int>(simple != x.expr);
    for (size_t point = 0; point < world.size(); ++point) {
      if (!valid[point]) continue;
      ASSERT_EQ(world.at(simple, point), x.values[point])
          << seed << ": " << to_string(x.expr) << " => " << to_string(simple);
      ASSERT_TRUE(simple.range().contains(x.values[point])) << seed;
    }
  }
  EXPECT_GT(changed, 300);
}

TEST(SymProperty, TheEvaluatorAgrees) {
  for (int seed = 0; seed < test::seed_count(500); ++seed) {
    World world(seed, false);
    const Sample x = world.sample(3);
    Evaluator evaluator;
    const Slot result = evaluator.slot(x.expr);
    std::vector<int64_t> values = evaluator.blank_values();
    for (size_t point = 0; point < world.size(); ++point) {
      for_each_atom(x.expr, [&](Expr atom) {
        if (atom.kind() == Kind::symbol) values[evaluator.slot(atom)] = world.at(atom, point);
      });
      ASSERT_TRUE(evaluator.run(values));
      ASSERT_EQ(values[result], x.values[point]) << seed << ": " << to_string(x.expr);
    }
  }
}

class Sym : public testing::Test {
 public:
  Context context;
  Expr a = context.symbol("a");
  Expr b = context.symbol("b");
};

TEST_F(Sym, EqualValuesHaveOneForm) {
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(min(a, min(b, a)), min(b, a));
  EXPECT_EQ(floor_div(floor_div(a + 1, 2) + 1, 2), floor_div(a + 3, 4));
  EXPECT_EQ(floor_div(a * (b + 3) * 384, (b + 3) * 32), a * 12);
  EXPECT_EQ(max(max(a - 2, 0) - 2, 0), max(a - 4, 0));
  EXPECT_EQ(broadcast(broadcast(a, b), a), broadcast(b, a));
  EXPECT_EQ(to_string(min(512, a) * 2 - floor_div(b + 1, 2)), "-((b + 1)//2) + 2*min(a, 512)");
}

TEST_F(Sym, IndicesSplitAndRejoin) {
  const Expr i = context.index(0, a);
  const Expr j = context.index(1, b);
  EXPECT_EQ(floor_div(i * b + j, b), i);
  EXPECT_EQ(mod(i * b + j, b), j);
  EXPECT_EQ(floor_div(i, 384) * 384 + mod(floor_div(i, 32), 12) * 32 + mod(i, 32), i);
  EXPECT_TRUE(provably_less(i * b + j, a * b));
}

TEST_F(Sym, LearnsRangesEqualitiesAndDivisibility) {
  const Expr cut = min(a, 512);
  const Expr regrouped = floor_div(a, 8) * 8;
  context.assume_at_most(a, 512);
  context.assume_equal(mod(a, 8), 0);
  context.assume_equal(b, a + 1);
  EXPECT_EQ(simplify(cut), a);
  EXPECT_EQ(simplify(regrouped), a);
  EXPECT_TRUE(provably_divides(8, a));
  EXPECT_TRUE(provably_equal(b - 1, a));
}

TEST_F(Sym, AnAbbreviationHasTheValueOfItsSize) {
  const Expr first = context.abbreviation(a * b + 3);
  EXPECT_EQ(context.abbreviation(a * b + 3), first);
  EXPECT_EQ(first.range().low, 3);
  Evaluator evaluator;
  const Slot second = evaluator.slot(context.abbreviation(2 * first + a));
  std::vector<int64_t> values = evaluator.blank_values();
  values[evaluator.slot(a)] = 5;
  values[evaluator.slot(b)] = 7;
  ASSERT_TRUE(evaluator.run(values));
  EXPECT_EQ(values[second], 81);
}

TEST_F(Sym, ABrokenInvariantGetsPastHandlersForBadInput) {
  const auto try_quietly = [&](FunctionRef<void()> work) {
    try {
      at_place([] { return "a pass"; }, work);
    } catch (const Error& error) {
      rethrow_if_internal(error);
    }
  };
  EXPECT_NO_THROW(try_quietly([&] { a* Range::highest * 2; }));
  EXPECT_THAT(test::error_of([&] { try_quietly([&] { (void)a.constant(); }); }),
              testing::StartsWith("a pass: internal error"));
}

TEST_F(Sym, OverflowIsReported) {
  EXPECT_THAT(test::error_of([&] { a* Range::highest * 2; }), testing::HasSubstr("overflows"));
  Evaluator evaluator;
  evaluator.slot(a * a);
  std::vector<int64_t> values = evaluator.blank_values();
  values[evaluator.slot(a)] = int64_t{1} << 32;
  EXPECT_FALSE(evaluator.run(values));
}

}  // namespace
}  // namespace supple::sym
