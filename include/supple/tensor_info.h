// What a program says of the tensors that it takes and gives.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "supple/dtype.h"

namespace supple {

/// An input or output of a program.
struct TensorInfo {
  /// A fixed size, or a name or formula such as "batch" or "2*seq".
  using Size = std::variant<std::int64_t, std::string>;

  std::string name;
  DType dtype = DType::f32;
  std::vector<Size> shape;
};

/// The name and type, such as "input_ids: i64[batch, seq]".
std::string to_string(const TensorInfo& info);

}  // namespace supple
