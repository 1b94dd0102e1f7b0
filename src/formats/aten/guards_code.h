// The conditions on sizes that an archive lists as Python expressions, in its `guards_code`.
#pragma once

#include "base/function_ref.h"
#include "formats/aten/formula.h"

namespace supple::aten {

/// How a guard names a number in the call. `L['batch']['ids'].size()[1]` has the steps "batch",
/// "ids", "size()" and "1".
using Steps = std::vector<std::string>;

/// Reads a guard such as `(L['x'].size()[0] % 2) == 0`. It is parsed and never run, and whatever
/// PyTorch's printer of sizes would not write is an error.
Formula parse_guard(std::string_view code, FunctionRef<Formula(const Steps&)> formula_at);

}  // namespace supple::aten
