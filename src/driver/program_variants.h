// Programs that are made from another: with fewer outputs, or with some weights as inputs.
#pragma once

#include "driver/compile.h"

namespace supple {

/// Computes only the outputs at these positions, and shares the weights.
std::shared_ptr<Program::State> keep_outputs(const Program::State& state,
                                             std::span<const size_t> positions);

/// Takes these of the ONNX file's optional inputs, after the inputs that `state` takes.
std::shared_ptr<Program::State> pass_weights(const Program::State& state,
                                             const std::vector<std::string>& names);

}  // namespace supple
