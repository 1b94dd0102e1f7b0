// A program described for people.
#pragma once

#include <string>

#include "driver/compile.h"

namespace supple {

/// Its inputs and checks, each step with the ops that it fused, and its memory as a formula.
std::string explain(const Program::State& state);
/// The part of that which holds on any machine of the program's target.
std::string explain_plans(const Program::State& state);

/// Such as "avx2, 4 threads".
std::string describe_machine(const Machine& machine);
int64_t weight_bytes(const CompiledPlan& variant);
/// The most bytes that are live in the arena at once. Hold the mutex of the variant's block.
std::string peak_formula(const CompiledPlan& variant);

/// A paragraph on the padding that is skipped, or on why none can be. It may be empty.
std::string describe_padding(const Program::State& state);

}  // namespace supple
