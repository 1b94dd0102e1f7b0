// An op that the framework which a model came from runs for us.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "supple/tensor.h"

namespace supple {

struct HostFunction {
  std::string name;
  /// Scalars cross as rank-0 tensors. It must not write to its operands.
  std::function<std::vector<Tensor>(std::span<const Tensor>)> run;
};

}  // namespace supple
