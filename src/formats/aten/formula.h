// PyTorch's symbolic numbers, in the text that SymPy's `srepr` writes for them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/number.h"

namespace supple::aten {

/// A tree such as `Add(Symbol('s0'), Integer(1))`. Plain numbers are formulas too.
struct Formula {
  enum class Kind : std::uint8_t { number, flag, symbol, call };

  Kind kind = Kind::number;
  std::string name;  ///< Of the symbol or the function.
  /// Of a number or a flag. For a symbol, its value when the graph was captured, if that is given.
  std::optional<Number> number;
  std::vector<Formula> operands;

  bool operator==(const Formula&) const = default;
};

Formula parse_formula(std::string_view text);
std::string to_string(const Formula& formula);

}  // namespace supple::aten
