// Naming the sizes of a model's inputs. Files leave some unnamed, and give one name to sizes that
// have nothing to do with each other, such as a height and a width.
#pragma once

#include "formats/onnx/model.h"
#include "ir/graph.h"

namespace supple::onnx {

/// For each input, a name for each axis.
using SizeNames = std::vector<std::vector<std::string>>;

/// Axes of one name keep it together if the model lines them up with each other, which a trial
/// `import` with all of them apart shows. Any other axis is called `INPUT_AXIS`.
SizeNames name_sizes(const std::vector<ValueInfo>& inputs,
                     FunctionRef<Graph(const SizeNames&)> import);

}  // namespace supple::onnx
