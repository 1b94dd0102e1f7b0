// Whether a call's tensors lie in memory as a capture needs them to.
#pragma once

#include <span>

#include "formats/aten/import.h"
#include "torch_tensors.h"

namespace supple::python {

/// The first of the graph's fixed layouts that its input does not have, or null.
const aten::FixedLayout* find_broken_layout(const aten::Imported& imported,
                                            std::span<CallInput> inputs);

/// Whether a graph that reads its tensors' storage can take this one. It must have no gaps, and if
/// offsets are read, start where its storage does.
bool lies_densely(CallInput& tensor, aten::StorageUse use);

}  // namespace supple::python
