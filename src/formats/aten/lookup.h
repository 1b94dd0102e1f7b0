// From an op's name to its converter, and to what the name says of memory.
#pragma once

#include "formats/aten/call.h"

namespace supple::aten {

struct Conversion {
  enum class Result : std::uint8_t { fresh, view, maybe_view, in_place };

  const Converter* converter = nullptr;  ///< Null if there is none.
  Result result = Result::fresh;
  /// Whether its result is laid out as its first operand of the same shape is.
  bool follows_operands = false;
};

/// `target` is as "aten.add_.Tensor".
Conversion find_conversion(std::string_view target);

}  // namespace supple::aten
