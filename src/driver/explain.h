// A program described for people.
#pragma once

#include <string>

#include "driver/compile.h"

namespace supple {

/// Its inputs and checks, each step with the ops that it fused, and its memory as a formula.
std::string explain(const Program::State& state);
/// The part of that which holds on any machine of the program's target.
std::string explain_plans(const Program::State& state);

struct MemoryUse {
  int64_t arena = 0;
  int64_t live = 0;  ///< At the step where the most is.
};

/// The bytes of intermediate values that the general plan of the first block needs for these
/// inputs.
MemoryUse memory_use(const Program::State& state, std::span<const Tensor> inputs);

}  // namespace supple
