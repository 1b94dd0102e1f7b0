#include "sym/interval.h"

#include <algorithm>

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

Range sum_range(const std::vector<Term>& terms) {
  Range sum{0, 0};
  for (const Term& term : terms) {
    Range product{term.coefficient, term.coefficient};
    for (const Expr factor : term.factors) product = multiply(product, factor.range());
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

Range derive_range(const Node& node) {
  const Range range = structural_range(node);
  return {std::max(range.low, node.assumed.low), std::min(range.high, node.assumed.high)};
}

}  // namespace supple::sym
