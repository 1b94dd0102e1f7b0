// Short cuts past PyTorch's Python API, whose calls cost more than a small kernel does.
//
// None decides anything by itself. Each only tells that something is just as it was when the public
// API last described it. Each is tested against that API when it is first used, and is done without
// if it does not behave. All need the GIL.
#pragma once

#include <array>
#include <optional>

#include "arrays.h"

namespace supple::python {

/// The bytes of a tensor's header, its version and its data pointer. If two are equal, the tensor
/// has not been changed, moved or reshaped between them.
using TensorSnapshot = std::array<std::uint64_t, 22>;

/// Returns false if there is no short cut, or if the tensor has no version.
bool take_snapshot(nb::handle tensor, TensorSnapshot& snapshot);

/// Equal for tensors that agree in their device, their layout and their lazy flags.
std::optional<std::uint64_t> dispatch_keys(nb::handle tensor);

/// Equal while this thread's grad mode and the default dtype are. None if autocast is on.
std::optional<int> mode_key();

}  // namespace supple::python
