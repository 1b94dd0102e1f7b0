// Letting a cache of torch tensors grow in place: see `runtime/room.h`. All of it needs the GIL.
#pragma once

#include "torch_tensors.h"

namespace supple::python {

/// `seen`, given up if nothing but one container and the call can reach the tensor's memory. The
/// caller knows that the container is about to drop it.
Tensor given_up_if_unshared(const CallInput& input, const Tensor& seen);

/// Remembers the room of a result that is handed to PyTorch, if it lies in one.
void remember_room(const Tensor& result);

}  // namespace supple::python
