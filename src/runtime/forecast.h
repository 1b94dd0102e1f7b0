// What a call would give and need, from its inputs' shapes alone.
#pragma once

#include <optional>

#include "runtime/routine.h"

namespace supple {

struct Forecast {
  std::vector<Tensor> outputs;  ///< They have no elements to read.
  /// Beyond the inputs, the outputs and the weights. Where padding is skipped, it is for none.
  int64_t workspace_bytes = 0;
};

/// It reads only those inputs that are integer scalars. Throws if it cannot tell.
Forecast forecast(const Routine& routine, std::span<const Tensor> inputs);

/// Binds `call` to the first of a block's plans that takes the inputs. Throws if none does.
void bind_first_plan(std::span<const Executor* const> plans, std::span<const Tensor> inputs,
                     std::optional<Executor::Run>& call);

}  // namespace supple
