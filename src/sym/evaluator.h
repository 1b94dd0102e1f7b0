// Evaluating many expressions at each call, quickly and without allocating.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "sym/expr.h"

namespace supple::sym {

/// Where an expression's value is found, in the array that `Evaluator::run` fills.
using Slot = std::uint32_t;

/// Straight-line code for a set of expressions, with shared parts computed once.
class Evaluator {
 public:
  enum class Code : std::uint8_t { add, multiply, floor_div, mod, min, max, broadcast, select };
  struct Instruction {
    Code code;
    Slot result;
    Slot a;
    Slot b;
    Slot c;
  };

  Evaluator() = default;
  /// One that was saved. No expression may be added to it.
  Evaluator(std::vector<Instruction> instructions, std::vector<int64_t> blank)
      : instructions_(std::move(instructions)), blank_(std::move(blank)) {}

  /// The slot of `expr`, added if it is new.
  Slot slot(Expr expr);
  /// An array for `run`, with the constants in place. The caller fills in the symbols.
  [[nodiscard]] const std::vector<int64_t>& blank_values() const { return blank_; }
  [[nodiscard]] const std::vector<Instruction>& instructions() const { return instructions_; }
  /// Fills every other slot. Returns false if something overflowed.
  [[nodiscard]] bool run(std::span<int64_t> values) const;

 private:
  Slot fresh(int64_t value = 0);
  Slot emit(Code code, Slot a, Slot b, Slot c = 0);
  Slot fold(Code code, const std::vector<Expr>& operands);
  Slot compile(Expr expr);

  std::vector<Instruction> instructions_;
  std::vector<int64_t> blank_;
  std::unordered_map<Expr, Slot> slots_;
};

}  // namespace supple::sym
