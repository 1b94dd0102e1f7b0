// The inputs and outputs of a model that are strings or maps. Its graph has only numbers.
#pragma once

#include <span>

#include "supple/tensor_info.h"

namespace supple {

struct Labels {
  /// Each string in the model, once and in order. In the graph a string is its position here.
  std::vector<std::string> strings;
  /// The names of the inputs and outputs that hold strings.
  std::vector<std::string> string_values;
  /// The outputs that are lists of maps, by name, with the key of each column.
  std::vector<std::pair<std::string, std::vector<TensorInfo::Key>>> maps;
};

/// Fills in the `strings` and `keys` of those that have some. `labels` may be null.
void apply_labels(const std::shared_ptr<const Labels>& labels, std::span<TensorInfo> values);

/// Throws if one is more than numbers, naming it and saying that `carrier` cannot hold it.
void refuse_labelled(std::span<const TensorInfo> values, std::string_view carrier);

}  // namespace supple
