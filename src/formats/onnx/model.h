// The parts of an ONNX file that the importer uses. Every view points into the file.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/labels.h"
#include "base/number.h"

namespace supple::onnx {

struct TensorProto {
  std::string_view bytes;  ///< The whole message, as in each struct below.
  std::string_view name;
  int64_t data_type = 0;
  std::vector<int64_t> dims;
  std::optional<std::string_view> raw_data;
  /// The typed fields, which hold the elements when there is no raw or external data.
  std::vector<Number> numbers;
  std::vector<std::string_view> texts;
  bool is_external = false;
  std::vector<std::pair<std::string_view, std::string_view>> external_data;
  /// For a sparse tensor, the elements that are not zero and their places. Otherwise it is empty.
  std::vector<TensorProto> sparse_parts;
};

struct GraphProto;

struct AttributeProto {
  std::string_view bytes;
  std::string_view name;
  /// A single number is a list of one. The file leaves out a zero, so a list may be empty.
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::string_view text;
  std::optional<TensorProto> tensor;
  std::vector<std::string_view> texts;
  std::shared_ptr<const GraphProto> graph;
  std::string_view reference;  ///< In a function, the caller's attribute that it stands for.
};

struct NodeProto {
  std::string_view bytes;
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct Dimension {
  int64_t value = -1;  ///< Negative unless the size is fixed.
  std::string_view name;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = false;
  int64_t data_type = 0;
  std::optional<std::vector<Dimension>> shape;
  std::string_view bytes;
};

struct GraphProto {
  std::string_view bytes;
  std::vector<NodeProto> nodes;  ///< Each after those whose outputs it reads.
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_info;
  std::vector<std::string_view> captures;  ///< The names that it reads and does not define.
};

struct FunctionProto {
  int64_t opset = 0;  ///< Of the standard domain; 0 if it names none.
  std::vector<AttributeProto> defaults;
  GraphProto body;  ///< Its inputs and outputs have only names.
};

struct Model {
  std::string_view bytes;
  int64_t ir_version = 0;
  int64_t opset = 0;                                          ///< Of the standard domain.
  std::vector<std::pair<std::string_view, int64_t>> domains;  ///< The others, with their opsets.
  GraphProto graph;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, FunctionProto> functions;
  std::shared_ptr<const Labels> labels;  ///< Never null.
};

/// The inputs that have no initializer. Those that do are weights.
std::vector<ValueInfo> passed_inputs(const GraphProto& graph);

/// The local function that the node calls, or null.
const FunctionProto* function_for(const Model& model, const NodeProto& node);

inline bool is_standard_domain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

/// Throws if the bytes are truncated or are no ONNX model.
Model read_model(std::string_view file);

}  // namespace supple::onnx
