#include "formats/onnx/find_labels.h"

#include <algorithm>
#include <unordered_map>

namespace supple::onnx {
namespace {

void collect_strings(const GraphProto& graph, std::vector<std::string>& strings);

void collect_strings(const AttributeProto& attribute, std::vector<std::string>& strings) {
  if (attribute.name.ends_with("strings"))
    strings.insert(strings.end(), attribute.texts.begin(), attribute.texts.end());
  if (attribute.name.ends_with("_string")) strings.emplace_back(attribute.text);
  if (attribute.tensor)
    strings.insert(strings.end(), attribute.tensor->texts.begin(), attribute.tensor->texts.end());
  if (attribute.graph) collect_strings(*attribute.graph, strings);
}

void collect_strings(const GraphProto& graph, std::vector<std::string>& strings) {
  for (const TensorProto& weight : graph.initializers)
    strings.insert(strings.end(), weight.texts.begin(), weight.texts.end());
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) collect_strings(attribute, strings);
  }
}

/// Whether the node's first output holds strings, given the inputs that do.
bool gives_strings(const NodeProto& node, const Labels& labels) {
  if (node.inputs.empty()) return false;
  const bool takes_strings = std::ranges::count(labels.string_values, node.inputs[0]) > 0;
  return std::ranges::any_of(node.attributes, [&](const AttributeProto& attribute) {
    if (attribute.name == "values_tensor")
      return attribute.tensor && attribute.tensor->data_type == string_data_type;
    if (node.op_type == "CategoryMapper" || attribute.name == "classes_strings")
      return !takes_strings;
    return !attribute.texts.empty() &&
           (attribute.name == "classlabels_strings" || attribute.name == "values_strings");
  });
}

std::vector<TensorInfo::Key> keys_of(const NodeProto& zip_map) {
  std::vector<TensorInfo::Key> keys;
  for (const AttributeProto& attribute : zip_map.attributes) {
    keys.insert(keys.end(), attribute.integers.begin(), attribute.integers.end());
    for (const std::string_view text : attribute.texts) keys.emplace_back(std::string(text));
  }
  return keys;
}

}  // namespace

std::shared_ptr<const Labels> find_labels(const Model& model) {
  Labels labels{.strings = {std::string(unused_string)}};
  collect_strings(model.graph, labels.strings);
  for (const auto& [name, function] : model.functions) {
    collect_strings(function.body, labels.strings);
    for (const AttributeProto& given : function.defaults) collect_strings(given, labels.strings);
  }
  std::ranges::sort(labels.strings);
  labels.strings.erase(std::ranges::unique(labels.strings).begin(), labels.strings.end());

  for (const ValueInfo& input : model.graph.inputs) {
    if (input.data_type == string_data_type) labels.string_values.emplace_back(input.name);
  }
  std::unordered_map<std::string_view, const NodeProto*> makers;
  for (const NodeProto& node : model.graph.nodes) {
    if (node.outputs.empty()) continue;
    if (node.domain == "ai.onnx.ml") makers[node.outputs[0]] = &node;
    if (node.op_type == "Identity" && !node.inputs.empty() && makers.contains(node.inputs[0]))
      makers.emplace(node.outputs[0], makers.at(node.inputs[0]));
  }
  for (const ValueInfo& output : model.graph.outputs) {
    const NodeProto* maker = makers.contains(output.name) ? makers.at(output.name) : nullptr;
    if (maker != nullptr && maker->op_type == "ZipMap") {
      labels.maps.emplace_back(output.name, keys_of(*maker));
    } else if (output.data_type == string_data_type ||
               (output.data_type == 0 && maker != nullptr && gives_strings(*maker, labels))) {
      labels.string_values.emplace_back(output.name);
    }
  }
  return std::make_shared<const Labels>(std::move(labels));
}

}  // namespace supple::onnx
