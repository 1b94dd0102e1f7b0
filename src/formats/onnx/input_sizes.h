// Naming the sizes of a model's inputs. Files leave some unnamed, and give one name to sizes that
// have nothing to do with each other, such as a height and a width.
#pragma once

#include <set>

#include "formats/onnx/model.h"
#include "ir/graph.h"

namespace supple::onnx {

/// For each input, a name for each axis.
using SizeNames = std::vector<std::vector<std::string>>;

/// Empty if the size is fixed or has no name.
inline std::string_view stated_name(const Dimension& size) {
  return size.value >= 0 || size.name == "?" ? "" : size.name;
}

/// Axes of one name keep it together if the model lines them up with each other, which a trial
/// `import` with all of them apart shows, and if they are equal in `call`, unless that is empty.
/// Any other axis is called `INPUT_AXIS`.
SizeNames name_sizes(const std::vector<ValueInfo>& inputs, std::span<const Tensor> call,
                     FunctionRef<Graph(const SizeNames&)> import);

/// The names that only one branch of one `If` reads, such as the cache of a merged decoder. A call
/// that takes the other branch may give such an input any size.
std::set<std::string_view> read_by_one_branch(const GraphProto& graph);

}  // namespace supple::onnx
