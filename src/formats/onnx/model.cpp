// The field numbers are those of onnx.proto. A field of another wire type is skipped as unknown.
#include "formats/onnx/model.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "formats/onnx/find_labels.h"
#include "formats/onnx/order.h"
#include "formats/onnx/tensors.h"

namespace supple::onnx {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr int max_graph_nesting = 32;

constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
/// Strings, messages and packed lists.
constexpr uint32_t bytes(uint32_t field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

std::string_view text(Reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

std::string_view unread(const Reader& reader) { return {reader.data().data(), reader.length()}; }

void append(auto& items, const auto& packed) {
  for (const auto number : packed) items.emplace_back(number);
}

std::pair<std::string_view, std::string_view> read_entry(Reader reader) {
  std::pair<std::string_view, std::string_view> entry;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): entry.first = text(reader); break;
      case bytes(2): entry.second = text(reader); break;
      default: reader.skip();
    }
  }
  return entry;
}

/// A writer may cut a packed list into any number of runs, and mix those with single numbers.
template <class Real>
void append_run(std::vector<Number>& numbers, std::string_view run) {
  if (run.size() % sizeof(Real) != 0) throw protozero::invalid_length_exception();
  for (size_t offset = 0; offset < run.size(); offset += sizeof(Real)) {
    Real number = 0;
    std::memcpy(&number, run.data() + offset, sizeof number);
    numbers.emplace_back(double{number});
  }
}

TensorProto read_tensor(Reader reader) {
  TensorProto tensor{unread(reader)};
  // One packed run of floats or doubles is laid out as raw data is, so it is not copied.
  std::string_view only_run;
  void (*append_reals)(std::vector<Number>&, std::string_view) = append_run<float>;
  const auto numbers = [&]() -> std::vector<Number>& {
    append_reals(tensor.numbers, std::exchange(only_run, {}));
    return tensor.numbers;
  };
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1): tensor.dims.push_back(reader.get_int64()); break;
      case bytes(1): append(tensor.dims, reader.get_packed_int64()); break;
      case varint(2): tensor.data_type = reader.get_int64(); break;
      case fixed32(4): numbers().emplace_back(double{reader.get_float()}); break;
      case varint(5):
      case varint(7): tensor.numbers.emplace_back(reader.get_int64()); break;
      case bytes(5):
      case bytes(7): append(tensor.numbers, reader.get_packed_int64()); break;
      case bytes(6): tensor.texts.push_back(text(reader)); break;
      case bytes(8): tensor.name = text(reader); break;
      case bytes(4):
      case bytes(10):
        numbers();
        append_reals = reader.tag() == 4 ? append_run<float> : append_run<double>;
        only_run = text(reader);
        break;
      case bytes(9): tensor.raw_data = text(reader); break;
      case fixed64(10): numbers().emplace_back(reader.get_double()); break;
      case bytes(13): tensor.external_data.push_back(read_entry(reader.get_message())); break;
      case varint(14): tensor.is_external = reader.get_int64() == 1; break;
      default: reader.skip();
    }
  }
  if (!tensor.numbers.empty()) numbers();
  if (!tensor.raw_data && !only_run.empty()) tensor.raw_data = only_run;
  return tensor;
}

TensorProto read_sparse_tensor(Reader reader) {
  TensorProto tensor{.sparse_parts = std::vector<TensorProto>(2)};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): tensor.sparse_parts[0] = read_tensor(reader.get_message()); break;
      case bytes(2): tensor.sparse_parts[1] = read_tensor(reader.get_message()); break;
      case varint(3): tensor.dims.push_back(reader.get_int64()); break;
      case bytes(3): append(tensor.dims, reader.get_packed_int64()); break;
      default: reader.skip();
    }
  }
  tensor.name = tensor.sparse_parts[0].name;
  tensor.data_type = tensor.sparse_parts[0].data_type;
  if (!has_dtype(tensor.data_type))
    fail("the sparse tensor {} cannot be of {}", quote(tensor.name), type_name(tensor.data_type));
  return tensor;
}

GraphProto read_graph(Reader reader, int depth);

AttributeProto read_attribute(Reader reader, int depth) {
  AttributeProto attribute{unread(reader)};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): attribute.name = text(reader); break;
      case fixed32(2):
      case fixed32(7): attribute.floats.push_back(reader.get_float()); break;
      case bytes(7): append(attribute.floats, reader.get_packed_float()); break;
      case varint(3):
      case varint(8): attribute.integers.push_back(reader.get_int64()); break;
      case bytes(8): append(attribute.integers, reader.get_packed_int64()); break;
      case bytes(4): attribute.text = text(reader); break;
      case bytes(5): attribute.tensor = read_tensor(reader.get_message()); break;
      case bytes(6):
        attribute.graph = std::make_shared<GraphProto>(read_graph(reader.get_message(), depth + 1));
        break;
      case bytes(9): attribute.texts.push_back(text(reader)); break;
      case bytes(21): attribute.reference = text(reader); break;
      case bytes(22): attribute.tensor = read_sparse_tensor(reader.get_message()); break;
      default: reader.skip();
    }
  }
  return attribute;
}

NodeProto read_node(Reader reader, int depth) {
  NodeProto node{unread(reader)};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): node.inputs.push_back(text(reader)); break;
      case bytes(2): node.outputs.push_back(text(reader)); break;
      case bytes(3): node.name = text(reader); break;
      case bytes(4): node.op_type = text(reader); break;
      case bytes(5): node.attributes.push_back(read_attribute(reader.get_message(), depth)); break;
      case bytes(7): node.domain = text(reader); break;
      case bytes(8): node.overload = text(reader); break;
      default: reader.skip();
    }
  }
  return node;
}

std::vector<Dimension> read_shape(Reader reader) {
  std::vector<Dimension> shape;
  while (reader.next(1, Wire::length_delimited)) {
    Dimension& dimension = shape.emplace_back();
    for (Reader fields = reader.get_message(); fields.next();) {
      switch (fields.tag_and_type()) {
        case varint(1): dimension.value = fields.get_int64(); break;
        case bytes(2): dimension.name = text(fields); break;
        default: fields.skip();
      }
    }
  }
  return shape;
}

/// Returns whether the type is a tensor's.
bool read_tensor_type(Reader reader, ValueInfo& info) {
  bool is_tensor = false;
  while (reader.next(1, Wire::length_delimited)) {
    is_tensor = true;
    for (Reader fields = reader.get_message(); fields.next();) {
      switch (fields.tag_and_type()) {
        case varint(1): info.data_type = fields.get_int64(); break;
        case bytes(2): info.shape = read_shape(fields.get_message()); break;
        default: fields.skip();
      }
    }
  }
  return is_tensor;
}

/// An optional tensor is no tensor, but has the element type and the shape of what it may hold.
void read_type(Reader reader, ValueInfo& info) {
  info.is_tensor = read_tensor_type(reader, info);
  while (reader.next(9, Wire::length_delimited)) {
    for (Reader optional = reader.get_message(); optional.next(1, Wire::length_delimited);)
      read_tensor_type(optional.get_message(), info);
  }
}

ValueInfo read_value_info(Reader reader) {
  ValueInfo info{.bytes = unread(reader)};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): info.name = text(reader); break;
      case bytes(2): read_type(reader.get_message(), info); break;
      default: reader.skip();
    }
  }
  return info;
}

GraphProto read_graph(Reader reader, int depth) {
  if (depth > max_graph_nesting) fail("graphs are nested more than {} deep", max_graph_nesting);
  GraphProto graph{unread(reader)};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): graph.nodes.push_back(read_node(reader.get_message(), depth)); break;
      case bytes(5): graph.initializers.push_back(read_tensor(reader.get_message())); break;
      case bytes(11): graph.inputs.push_back(read_value_info(reader.get_message())); break;
      case bytes(12): graph.outputs.push_back(read_value_info(reader.get_message())); break;
      case bytes(13): graph.value_info.push_back(read_value_info(reader.get_message())); break;
      case bytes(15): graph.initializers.push_back(read_sparse_tensor(reader.get_message())); break;
      default: reader.skip();
    }
  }
  sort_nodes(graph);
  return graph;
}

void read_opset(Reader reader, int64_t& standard, Model& model) {
  std::string_view domain;
  int64_t version = 0;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): domain = text(reader); break;
      case varint(2): version = reader.get_int64(); break;
      default: reader.skip();
    }
  }
  if (is_standard_domain(domain)) {
    standard = version;
  } else {
    model.domains.emplace_back(domain, version);
  }
}

void read_function(Reader reader, Model& model) {
  FunctionProto function;
  std::string_view domain;
  std::string_view name;
  std::string_view overload;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case bytes(1): name = text(reader); break;
      case bytes(4): function.body.inputs.push_back({text(reader)}); break;
      case bytes(5): function.body.outputs.push_back({text(reader)}); break;
      case bytes(7): function.body.nodes.push_back(read_node(reader.get_message(), 0)); break;
      case bytes(9): read_opset(reader.get_message(), function.opset, model); break;
      case bytes(10): domain = text(reader); break;
      case bytes(11): function.defaults.push_back(read_attribute(reader.get_message(), 0)); break;
      case bytes(13): overload = text(reader); break;
      default: reader.skip();
    }
  }
  sort_nodes(function.body);
  model.functions.try_emplace({domain, name, overload}, std::move(function));
}

}  // namespace

std::vector<ValueInfo> passed_inputs(const GraphProto& graph) {
  std::unordered_set<std::string_view> weights;
  for (const TensorProto& weight : graph.initializers) weights.insert(weight.name);
  std::vector<ValueInfo> inputs = graph.inputs;
  std::erase_if(inputs, [&](const ValueInfo& input) { return weights.contains(input.name); });
  return inputs;
}

const FunctionProto* function_for(const Model& model, const NodeProto& node) {
  const auto found = model.functions.find({node.domain, node.op_type, node.overload});
  return found == model.functions.end() ? nullptr : &found->second;
}

Model read_model(std::string_view file) {
  Model model{file};
  bool has_graph = false;
  bool has_opset = false;
  try {
    for (Reader reader(file.data(), file.size()); reader.next();) {
      switch (reader.tag_and_type()) {
        case varint(1): model.ir_version = reader.get_int64(); break;
        case bytes(7):
          model.graph = read_graph(reader.get_message(), 0);
          has_graph = true;
          break;
        case bytes(8):
          read_opset(reader.get_message(), model.opset, model);
          has_opset = true;
          break;
        case bytes(25): read_function(reader.get_message(), model); break;
        default: reader.skip();
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is truncated or is not an ONNX model: a field runs past its {} bytes",
         file.size());
  } catch (const protozero::exception&) {
    fail("the file is damaged or is not an ONNX model: it is not valid protobuf");
  }
  if (!has_graph || !has_opset) {
    fail("the file is truncated or is not an ONNX model: its {} bytes hold no {}", file.size(),
         has_graph ? "opset" : "graph");
  }
  model.labels = find_labels(model);
  return model;
}

}  // namespace supple::onnx
