// What an ONNX file says of itself, in its own words, for callers that ask as they would ask ONNX
// Runtime.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supple/tensor_info.h"

namespace supple::onnx {

struct Model;

/// An input or an output.
struct StatedValue {
  std::string name;
  std::string type;  ///< Such as "tensor(float)" or "seq(map(int64,tensor(float)))".
  /// A size with no name is an empty string.
  std::optional<std::vector<TensorInfo::Size>> shape;
};

struct Description {
  /// "producer_name", "domain", "description", "graph_name" and "graph_description".
  std::map<std::string, std::string> texts;
  std::optional<std::int64_t> version;
  std::vector<StatedValue> inputs;
  std::vector<StatedValue> outputs;
  /// The inputs that have an initializer, which a call may replace. Before version 4 of the format
  /// every weight had to be listed as an input, so there none counts.
  std::vector<StatedValue> optional_inputs;
};

Description describe_model(const Model& model);

/// The key-value metadata among the fields of a `ModelProto`.
std::map<std::string, std::string> metadata_in(std::string_view model_fields);

}  // namespace supple::onnx
