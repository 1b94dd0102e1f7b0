// The field numbers are those of onnx.proto.
#include "formats/onnx/description.h"

#include <protozero/pbf_reader.hpp>
#include <unordered_set>

#include "base/fail.h"
#include "formats/onnx/tensors.h"

namespace supple::onnx {
namespace {

/// Types are sequences of maps and the like, and nest no deeper than this.
constexpr int max_type_nesting = 8;

/// Each string or message that has this number.
std::vector<std::string_view> parts_numbered(std::string_view message, uint32_t number) {
  std::vector<std::string_view> parts;
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next(number, protozero::pbf_wire_type::length_delimited)) {
    const protozero::data_view view = reader.get_view();
    parts.emplace_back(view.data(), view.size());
  }
  return parts;
}

std::string_view part_numbered(std::string_view message, uint32_t number) {
  const std::vector<std::string_view> parts = parts_numbered(message, number);
  return parts.empty() ? "" : parts.back();
}

std::optional<int64_t> integer_numbered(std::string_view message, uint32_t number) {
  protozero::pbf_reader reader(message.data(), message.size());
  if (!reader.next(number, protozero::pbf_wire_type::varint)) return std::nullopt;
  return reader.get_int64();
}

/// Spells a `TypeProto`. It is empty if the file gives none.
std::string spell_type(std::string_view type, int depth = 0) {
  if (depth > max_type_nesting) return {};
  const auto element = [](std::string_view part) {
    return type_name(integer_numbered(part, 1).value_or(0));
  };
  const auto inner = [&](std::string_view part, uint32_t number) {
    return spell_type(part_numbered(part, number), depth + 1);
  };
  if (const std::string_view tensor = part_numbered(type, 1); !tensor.empty())
    return strformat("tensor({})", element(tensor));
  if (const std::string_view sequence = part_numbered(type, 4); !sequence.empty())
    return strformat("seq({})", inner(sequence, 1));
  if (const std::string_view map = part_numbered(type, 5); !map.empty())
    return strformat("map({},{})", element(map), inner(map, 2));
  if (const std::string_view optional = part_numbered(type, 9); !optional.empty())
    return strformat("optional({})", inner(optional, 1));
  return {};
}

StatedValue as_stated(const ValueInfo& info) {
  StatedValue value{std::string(info.name), spell_type(part_numbered(info.bytes, 2))};
  if (!info.shape) return value;
  std::vector<TensorInfo::Size>& shape = value.shape.emplace();
  for (const Dimension& size : *info.shape) {
    shape.push_back(size.value >= 0 ? TensorInfo::Size(size.value)
                                    : TensorInfo::Size(std::string(size.name)));
  }
  return value;
}

template <class Read>
auto refusing_damage(Read read) {
  try {
    return read();
  } catch (const protozero::exception&) {
    fail("the model's description is damaged: it is not valid protobuf");
  }
}

}  // namespace

Description describe_model(const Model& model) {
  return refusing_damage([&] {
    Description description{.version = integer_numbered(model.bytes, 5)};
    description.texts["producer_name"] = part_numbered(model.bytes, 2);
    description.texts["domain"] = part_numbered(model.bytes, 4);
    description.texts["description"] = part_numbered(model.bytes, 6);
    description.texts["graph_name"] = part_numbered(model.graph.bytes, 2);
    description.texts["graph_description"] = part_numbered(model.graph.bytes, 10);
    std::unordered_set<std::string_view> weights;
    for (const TensorProto& weight : model.graph.initializers) weights.insert(weight.name);
    for (const ValueInfo& input : model.graph.inputs) {
      if (!weights.contains(input.name)) {
        description.inputs.push_back(as_stated(input));
      } else if (model.ir_version >= 4) {
        description.optional_inputs.push_back(as_stated(input));
      }
    }
    for (const ValueInfo& output : model.graph.outputs)
      description.outputs.push_back(as_stated(output));
    return description;
  });
}

std::map<std::string, std::string> metadata_in(std::string_view model_fields) {
  return refusing_damage([&] {
    std::map<std::string, std::string> metadata;
    for (const std::string_view entry : parts_numbered(model_fields, 14))
      metadata[std::string(part_numbered(entry, 1))] = part_numbered(entry, 2);
    return metadata;
  });
}

}  // namespace supple::onnx
