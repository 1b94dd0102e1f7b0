// A program described for people.
#pragma once

#include <string>

#include "driver/compile.h"

namespace supple {

/// Its inputs and checks, each step with the ops that it fused, and its memory as a formula.
std::string explain(const Program::State& state);

}  // namespace supple
