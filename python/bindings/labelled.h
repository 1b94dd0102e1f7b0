// Inputs and outputs that are strings or lists of maps, which a program holds as tensors.
#pragma once

#include <unordered_map>

#include "arrays.h"

namespace supple::python {

/// The strings of one call. Those that the model lacks get numbers that last for this call.
class CallStrings {
 public:
  /// From an array or a list of strings. Other objects in it count as their `str`.
  Tensor encode(nb::handle object, const TensorInfo& input);
  /// A NumPy array of objects.
  [[nodiscard]] nb::object decode(const Tensor& codes, const TensorInfo& output) const;

 private:
  std::int64_t code_of(std::string_view text, const std::vector<std::string>& known);

  std::unordered_map<std::string, std::int64_t> new_codes_;
  std::vector<std::string_view> new_strings_;  ///< The keys of that map, by their codes.
};

/// A list of the key of each column, or None if the value is no list of maps.
nb::object map_keys(const TensorInfo& info);

/// A list with a dict for each row. Its keys are in sorted order, as ONNX Runtime has them.
nb::object as_maps(const Tensor& rows, const TensorInfo& output);

}  // namespace supple::python
