#include "passes/pattern.h"

#include <cmath>

#include "ir/constant.h"

namespace supple {

Pattern Pattern::as(Value& capture) const {
  Pattern result = *this;
  result.capture_ = &capture;
  return result;
}

bool Pattern::matches(Value value) const {
  std::vector<Value*> assigned;
  if (match(value, assigned)) return true;
  for (Value* capture : assigned) *capture = {};
  return false;
}

bool Pattern::match(Value value, std::vector<Value*>& assigned) const {
  if (!value || (capture_ != nullptr && *capture_ && *capture_ != value)) return false;
  if (capture_ != nullptr && !*capture_) {
    *capture_ = value;
    assigned.push_back(capture_);
  }
  if (number_) return is_near(real_constant(value).value_or(NAN), *number_);
  if (!op_) return true;
  const Values& values = value.node().operands;
  if (value.op() != *op_ || value.result() != 0) return false;
  return match_operands(values, assigned) ||
         (has_trait(*op_, trait::commutative) && match_operands({values[1], values[0]}, assigned));
}

bool Pattern::match_operands(const Values& values, std::vector<Value*>& assigned) const {
  const size_t before = assigned.size();
  for (size_t position = 0; position < operands_.size(); ++position) {
    if (operands_[position].match(values.at(position), assigned)) continue;
    for (; assigned.size() > before; assigned.pop_back()) *assigned.back() = {};
    return false;
  }
  return true;
}

bool is_near(double a, double b) { return std::abs(a - b) <= 3e-7 * std::abs(b); }

std::optional<double> real_constant(Value value) {
  const std::optional<Number> number = single_number(value);
  return number ? std::optional(as_real(*number)) : std::nullopt;
}

std::optional<Scaled> peel_scale(Value value) {
  if (value.op() != Op::mul && value.op() != Op::div) return std::nullopt;
  for (size_t side = value.op() == Op::div ? 1 : 0; side < 2; ++side) {
    const std::optional<double> number = real_constant(value.operand(side));
    const Value rest = value.operand(1 - side);
    if (!number || rest.type() != value.type()) continue;
    const double scale = value.op() == Op::div ? 1 / *number : *number;
    // An extreme scale overflows or vanishes differently once it is moved.
    if (std::abs(scale) > 1e-6 && std::abs(scale) < 1e6) return Scaled{rest, scale};
  }
  return std::nullopt;
}

Scaled peel_scales(Value value) {
  Scaled result{value};
  while (const std::optional<Scaled> inner = peel_scale(result.value)) {
    result = {inner->value, result.scale * inner->scale};
  }
  return result;
}

bool is_wide_float(Value value) { return is_float(value.dtype()) && !is_half(value.dtype()); }

}  // namespace supple
