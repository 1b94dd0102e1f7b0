#include "sym/interval.h"

#include <algorithm>

#include "sym/polynomial.h"

namespace supple::sym {
namespace {

bool is_unbounded(int64_t bound) { return bound == Range::lowest || bound == Range::highest; }

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &product)) {
    return product;
  }
  return (a < 0) == (b < 0) ? Range::highest : Range::lowest;
}

/// Gives up towards `unbounded`, the safe side for this bound.
int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return a == unbounded || b == unbounded || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

Range multiply(Range a, Range b) {
  const auto [low, high] =
      std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                   multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

Range product_range(int64_t coefficient, std::span<const Expr> factors) {
  Range product{coefficient, coefficient};
  for (const Expr factor : factors) product = multiply(product, factor.range());
  return product;
}

/// The terms of an expression, without a copy. It must not outlive `expr`.
class TermCursor {
 public:
  explicit TermCursor(const Expr& expr)
      : expr_(expr), count_(expr.kind() == Kind::sum ? expr.node().terms.size() : 1) {}

  [[nodiscard]] bool is_done() const { return position_ == count_; }
  [[nodiscard]] std::span<const Expr> factors() const {
    if (expr_.kind() == Kind::sum) return expr_.node().terms[position_].factors;
    return {&expr_, expr_.is_constant() ? 0U : 1U};
  }
  /// Gives the term's coefficient, and moves on.
  int64_t take() {
    const size_t position = position_++;
    if (expr_.kind() == Kind::sum) return expr_.node().terms[position].coefficient;
    return expr_.is_constant() ? expr_.constant() : 1;
  }

 private:
  const Expr& expr_;
  size_t count_;
  size_t position_ = 0;
};

Range sum_range(const std::vector<Term>& terms) {
  Range sum{0, 0};
  for (const Term& term : terms) {
    const Range product = product_range(term.coefficient, term.factors);
    sum = {add_bounds(sum.low, product.low, Range::lowest),
           add_bounds(sum.high, product.high, Range::highest)};
  }
  return sum;
}

Range quotient_range(Range a, Range b) {
  const int64_t least = std::max<int64_t>(b.low, 1);
  const int64_t most = std::max<int64_t>(b.high, 1);
  return {a.low == Range::lowest ? a.low : divide_down(a.low, a.low < 0 ? least : most),
          a.high == Range::highest ? a.high : divide_down(a.high, a.high < 0 ? most : least)};
}

Range below(Range limit, int64_t at_least) {
  return {0, limit.high == Range::highest ? limit.high : std::max(limit.high, at_least + 1) - 1};
}

/// The range of an atom that equals one of its operands.
Range choice_range(const Node& node) {
  const size_t first = node.kind == Kind::select ? 1 : 0;
  Range result = node.operands[first].range();
  for (size_t i = first + 1; i < node.operands.size(); ++i) {
    const Range next = node.operands[i].range();
    const auto lows = std::minmax({result.low, next.low});
    const auto highs = std::minmax({result.high, next.high});
    result = {node.kind == Kind::max ? lows.second : lows.first,
              node.kind == Kind::min ? highs.first : highs.second};
  }
  return result;
}

Range structural_range(const Node& node) {
  switch (node.kind) {
    case Kind::symbol: return {};
    // Never a single value: a load must keep depending on a loop that may run zero times.
    case Kind::index: return below(node.operands[0].range(), 1);
    case Kind::floor_div: return quotient_range(node.operands[0].range(), node.operands[1].range());
    case Kind::mod: return below(node.operands[1].range(), 0);
    case Kind::sum: return sum_range(node.terms);
    default: return choice_range(node);
  }
}

}  // namespace

bool is_at_most_by_range(Expr a, Expr b) {
  TermCursor left(a);
  TermCursor right(b);
  int64_t low = 0;
  while (low != Range::lowest && !(left.is_done() && right.is_done())) {
    const bool in_left =
        right.is_done() || (!left.is_done() && !comes_before(right.factors(), left.factors()));
    const bool in_right =
        left.is_done() || (!right.is_done() && !comes_before(left.factors(), right.factors()));
    const std::span<const Expr> factors = in_left ? left.factors() : right.factors();
    int64_t coefficient = in_right ? right.take() : 0;
    if (in_left && __builtin_sub_overflow(coefficient, left.take(), &coefficient)) return false;
    low = add_bounds(low, product_range(coefficient, factors).low, Range::lowest);
  }
  return low >= 0;
}

Range derive_range(const Node& node) {
  const Range range = structural_range(node);
  return {std::max(range.low, node.assumed.low), std::min(range.high, node.assumed.high)};
}

}  // namespace supple::sym
