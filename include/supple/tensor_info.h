// What a program says of the tensors that it takes and gives.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "supple/dtype.h"

namespace supple {

/// An input or output of a program.
struct TensorInfo {
  /// A fixed size, or a name or formula such as "batch" or "2*seq".
  using Size = std::variant<std::int64_t, std::string>;
  using Key = std::variant<std::int64_t, std::string>;

  std::string name;
  DType dtype = DType::f32;
  std::vector<Size> shape;
  /// Set if it holds strings. The tensor is then i64, and gives each string's position in this
  /// sorted list. A caller numbers other strings from the list's size on, equal ones alike.
  std::shared_ptr<const std::vector<std::string>> strings;
  /// If it is a list of maps, the key of each column of the tensor, which has a row for each map.
  std::vector<Key> keys;
};

/// The name and type, such as "input_ids: i64[batch, seq]".
std::string to_string(const TensorInfo& info);

}  // namespace supple
