#include "passes/simplify/recognize_gelu.h"

#include <algorithm>
#include <numbers>

#include "ir/rewrite.h"
#include "ops/build.h"
#include "passes/pattern.h"

namespace supple {
namespace {

using std::numbers::sqrt2;

/// A tree of multiplications, flattened as far as `leaf`.
struct Product {
  Product(Value value, Value leaf) { collect(value, leaf, 4); }

  void collect(Value value, Value leaf, int depth) {
    const bool opens = value != leaf && depth > 0;
    if (const std::optional<Scaled> scaled = opens ? peel_scale(value) : std::nullopt) {
      scale *= scaled->scale;
      collect(scaled->value, leaf, depth - 1);
    } else if (opens && value.op() == Op::mul) {
      for (const Value operand : value.node().operands) collect(operand, leaf, depth - 1);
    } else {
      factors.push_back(value);
    }
  }

  [[nodiscard]] bool is(double wanted_scale, const Values& wanted) const {
    return is_near(scale, wanted_scale) && std::ranges::is_permutation(factors, wanted);
  }

  double scale = 1;
  Values factors;
};

/// The `x` of `x * scale`.
Value unscaled(Value value, double scale) {
  const std::optional<Scaled> scaled = peel_scale(value);
  return scaled && is_near(scaled->scale, scale) ? scaled->value : Value();
}

/// The `x` of `sqrt(2 / pi) * (x + 0.044715 * x^3)`.
Value tanh_argument(Value value) {
  const Value sum = unscaled(value, sqrt2 * std::numbers::inv_sqrtpi);
  if (!sum || sum.op() != Op::add) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Value x = sum.operand(side);
    if (Product(sum.operand(1 - side), x).is(0.044715, {x, x, x})) return x;
  }
  return {};
}

Value gelu(Value value) {
  if (!is_wide_float(value) || (value.op() != Op::mul && value.op() != Op::div)) return {};
  for (const Value gate : Product(value, {}).factors) {
    Value inner;
    const bool exact = Pattern(Op::add, {{Op::erf, {inner}}, 1}).matches(gate);
    if (!exact && !Pattern(Op::add, {{Op::tanh, {inner}}, 1}).matches(gate)) continue;
    const Value x = exact ? unscaled(inner, 1 / sqrt2) : tanh_argument(inner);
    if (x && x.type() == value.type() && Product(value, x).is(0.5, {x, gate})) {
      return ops::apply(Op::gelu, {x}, {.approximate = !exact});
    }
  }
  return {};
}

}  // namespace

Graph recognize_gelu(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return gelu(value); });
}

}  // namespace supple
