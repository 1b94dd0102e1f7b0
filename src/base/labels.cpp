#include "base/labels.h"

#include <algorithm>

#include "base/fail.h"

namespace supple {

void apply_labels(const std::shared_ptr<const Labels>& labels, std::span<TensorInfo> values) {
  if (!labels) return;
  for (TensorInfo& value : values) {
    if (std::ranges::count(labels->string_values, value.name) > 0)
      value.strings = {labels, &labels->strings};
    for (const auto& [name, keys] : labels->maps) {
      if (name == value.name) value.keys = keys;
    }
  }
}

void refuse_labelled(std::span<const TensorInfo> values, std::string_view carrier) {
  for (const TensorInfo& value : values) {
    if (!value.strings && value.keys.empty()) continue;
    fail("{} holds {}, and {} takes only tensors of numbers", quote(value.name),
         value.strings ? "strings" : "maps", carrier);
  }
}

}  // namespace supple
