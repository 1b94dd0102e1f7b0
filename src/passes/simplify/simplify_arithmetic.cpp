#include "passes/simplify/simplify_arithmetic.h"

#include <array>

#include "ir/constant.h"
#include "ops/build.h"
#include "passes/pattern.h"

namespace supple {
namespace {

/// The `x` of `op(x, number)`, if the op leaves its type as it is.
Value applied_to(Value value, Op op, double number) {
  if (value.op() != op) return {};
  for (size_t side = has_trait(op, trait::commutative) ? 0 : 1; side < 2; ++side) {
    const Value x = value.operand(1 - side);
    if (real_constant(value.operand(side)) == number && x.type() == value.type()) return x;
  }
  return {};
}

Value drop_identity_cast(Value value) {
  const bool converts = value.op() == Op::cast || value.op() == Op::copy;
  return converts && value.operand(0).type() == value.type() ? value.operand(0) : Value();
}

Value drop_unit_factor(Value value) { return applied_to(value, Op::mul, 1); }
Value drop_unit_divisor(Value value) { return applied_to(value, Op::div, 1); }

/// Not floats: -0.0 + 0.0 is +0.0.
Value drop_zero_addend(Value value) {
  return is_float(value.dtype()) ? Value() : applied_to(value, Op::add, 0);
}

/// Transformers spells a mask that hides nothing as `0 <= position`.
Value compare_with_known_sign(Value value) {
  if (value.op() != Op::le || value.type().is_scalar() || real_constant(value.operand(0)) != 0)
    return {};
  const Value positions = behind_views(value.operand(1));
  return positions.op() == Op::iota ? ops::full(value, value.shape(), 1) : Value();
}

Value drop_true_conjunct(Value value) {
  if (value.op() != Op::bit_and || value.dtype() != DType::boolean) return {};
  for (size_t side = 0; side < 2; ++side) {
    Value term = value.operand(side);
    while (term.op() == Op::broadcast) term = term.operand(0);
    const Value other = value.operand(1 - side);
    if (real_constant(term) == 1 && !other.type().is_scalar() &&
        other.type().device == value.type().device)
      return ops::broadcast(other, value.shape());
  }
  return {};
}

Value square(Value value) {
  const Value x = applied_to(value, Op::pow, 2);
  return x ? x * x : x;
}

Value cube(Value value) {
  const Value x = is_half(value.dtype()) ? Value() : applied_to(value, Op::pow, 3);
  return x ? x * x * x : x;
}

}  // namespace

std::span<const Rule> arithmetic_rules() {
  static constexpr std::array rules = {
      Rule{"drop-identity-cast", drop_identity_cast},
      Rule{"drop-unit-factor", drop_unit_factor},
      Rule{"drop-unit-divisor", drop_unit_divisor},
      Rule{"drop-zero-addend", drop_zero_addend},
      Rule{"compare-with-known-sign", compare_with_known_sign},
      Rule{"drop-true-conjunct", drop_true_conjunct},
      Rule{"square", square},
      Rule{.name = "cube", .apply = cube, .inexact = true},
  };
  return rules;
}

Graph simplify_arithmetic(const Graph& graph) { return apply_rules(graph, arithmetic_rules()); }

}  // namespace supple
