// The limits on a model whose functions are inlined.
#pragma once

#include "formats/onnx/model.h"

namespace supple::onnx {

/// Throws if graphs and functions may not be nested so deep.
void check_depth(int depth);

/// Throws if the model would have too many nodes, as a small file can whose functions call each
/// other many times over. It only counts, so the refusal takes little time and memory.
void check_inlined_size(const Model& model);

}  // namespace supple::onnx
