// Matching small trees of ops, for the passes that recognise a composite where it is spelled out.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace supple {

class Pattern {
 public:
  /// Matches anything and stores it in `capture`. If that is set already, matches only its value.
  Pattern(Value& capture) : capture_(&capture) {}
  /// Matches a constant of one element that is `is_near` to `number`.
  Pattern(double number) : number_(number) {}
  /// Matches a node's first result. The operands of a commutative op match in either order.
  Pattern(Op op, std::vector<Pattern> operands) : op_(op), operands_(std::move(operands)) {}

  /// This pattern, also captured as a whole.
  [[nodiscard]] Pattern as(Value& capture) const;
  /// Sets the captures on success, and leaves them as they were on failure.
  [[nodiscard]] bool matches(Value value) const;

 private:
  bool match(Value value, std::vector<Value*>& assigned) const;
  bool match_operands(const Values& values, std::vector<Value*>& assigned) const;

  Value* capture_ = nullptr;
  std::optional<double> number_;
  std::optional<Op> op_;
  std::vector<Pattern> operands_;
};

/// Whether two numbers agree to about the precision of f32, in which exporters write constants.
bool is_near(double a, double b);

/// The number in a constant of one element.
std::optional<double> real_constant(Value value);

struct Scaled {
  Value value;
  double scale = 1;
};

/// Takes one multiplication or division by a number off `value`, if that keeps its type.
std::optional<Scaled> peel_scale(Value value);
/// Takes all of them off.
Scaled peel_scales(Value value);

/// Whether ops on `value` round to 32 bits or more. Joining ops on 16-bit floats into one
/// composite would drop the roundings between them.
bool is_wide_float(Value value);

}  // namespace supple
