// Short cuts past PyTorch's Python API, whose calls cost more than a small kernel does.
//
// Each is tested against that API when it is first used, and is done without if it does not behave:
// calls are then slower, and as right. All need the GIL.
#pragma once

#include <array>
#include <optional>

#include "arrays.h"

namespace supple::python {

/// The bytes of a tensor's header, its version and its data pointer. If two are equal, the tensor
/// has not been moved or reshaped between them, nor had a write that PyTorch counts.
using TensorSnapshot = std::array<std::uint64_t, 22>;

/// Returns false if there is no short cut.
bool take_snapshot(nb::handle tensor, TensorSnapshot& snapshot);
bool matches_snapshot(nb::handle tensor, const TensorSnapshot& snapshot);

/// Whether `mark` and `storage_of` work.
bool can_mark();
/// Identifies the storage of a dense tensor.
const void* storage_of(nb::handle tensor);
/// Sets the copy-on-write mark of a dense tensor's storage, as `torch._lazy_clone` does, and moves
/// no data. Returns false if PyTorch did not allocate the memory.
bool mark(nb::handle tensor);
bool is_marked(nb::handle tensor);

/// Whether no other tensor or storage, and no part of PyTorch, can reach its memory. The tensor's
/// own Python object may have any number of holders. It is false if there is no short cut.
bool has_memory_to_itself(nb::handle tensor);

/// Lets PyTorch move the storage of a new tensor on our memory to memory of its own, as `resize_`
/// needs. Returns false if there is no short cut.
bool allow_resizing(nb::handle tensor, Device device);

/// Equal for tensors that agree in their device, their layout and their lazy flags.
std::optional<std::uint64_t> dispatch_keys(nb::handle tensor);

/// What `torch.get_num_threads` would give.
std::optional<int> quick_thread_count();

/// Equal while this thread's grad mode and the default dtype are. None if autocast is on, or a
/// mode written in Python, or `torch.jit.trace`.
std::optional<int> mode_key();

}  // namespace supple::python
