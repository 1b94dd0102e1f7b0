#include "sym/evaluator.h"

#include <algorithm>

namespace supple::sym {

Slot Evaluator::fresh(int64_t value) {
  blank_.push_back(value);
  return static_cast<Slot>(blank_.size() - 1);
}

Slot Evaluator::emit(Code code, Slot a, Slot b, Slot c) {
  return instructions_.emplace_back(Instruction{code, fresh(), a, b, c}).result;
}

Slot Evaluator::fold(Code code, const std::vector<Expr>& operands) {
  Slot result = slot(operands[0]);
  for (size_t i = 1; i < operands.size(); ++i) result = emit(code, result, slot(operands[i]));
  return result;
}

Slot Evaluator::compile(Expr expr) {
  if (expr.is_constant()) return fresh(expr.constant());
  const std::vector<Expr>& operands = expr.node().operands;
  switch (expr.kind()) {
    case Kind::symbol: return operands.empty() ? fresh() : slot(operands[0]);
    case Kind::floor_div: return fold(Code::floor_div, operands);
    case Kind::mod: return fold(Code::mod, operands);
    case Kind::min: return fold(Code::min, operands);
    case Kind::max: return fold(Code::max, operands);
    case Kind::broadcast: return fold(Code::broadcast, operands);
    case Kind::select: {
      const Slot condition = slot(operands[0]);
      const Slot if_positive = slot(operands[1]);
      return emit(Code::select, condition, if_positive, slot(operands[2]));
    }
    default: SUPPLE_ASSERT(expr.kind() == Kind::sum);
  }
  Slot sum = 0;
  for (const Term& term : expr.node().terms) {
    std::vector<Expr> factors = term.factors;
    if (term.coefficient != 1 || factors.empty()) factors.emplace_back(term.coefficient);
    const Slot product = fold(Code::multiply, factors);
    sum = &term == expr.node().terms.data() ? product : emit(Code::add, sum, product);
  }
  return sum;
}

Slot Evaluator::slot(Expr expr) {
  if (const auto known = slots_.find(expr); known != slots_.end()) return known->second;
  const Slot result = compile(expr);
  return slots_[expr] = result;
}

bool Evaluator::run(std::span<int64_t> values) const {
  bool overflow = false;
  for (const Instruction& step : instructions_) {
    const int64_t a = values[step.a];
    const int64_t b = values[step.b];
    int64_t& result = values[step.result];
    switch (step.code) {
      case Code::add: overflow |= __builtin_add_overflow(a, b, &result); break;
      case Code::multiply: overflow |= __builtin_mul_overflow(a, b, &result); break;
      case Code::floor_div: result = b > 0 ? divide_down(a, b) : 0; break;
      case Code::mod: result = b > 0 ? modulo(a, b) : 0; break;
      case Code::min: result = std::min(a, b); break;
      case Code::max: result = std::max(a, b); break;
      case Code::broadcast: result = a == 1 ? b : a; break;
      case Code::select: result = a > 0 ? b : values[step.c]; break;
    }
  }
  return !overflow;
}

}  // namespace supple::sym
