#include "formats/onnx/import.h"

#include <algorithm>
#include <unordered_map>

#include "formats/onnx/call.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "ops/known_values.h"
#include "sym/context.h"

namespace supple::onnx {
namespace {

const Converters& converters() {
  static const Converters all = [] {
    Converters merged;
    for (const auto family : {math_converters, reduction_converters, shape_converters,
                              indexing_converters, network_converters, sequence_converters}) {
      merged.merge(family());
    }
    return merged;
  }();
  return all;
}

void count_unsupported(const std::vector<NodeProto>& nodes, std::map<std::string, int>& counts) {
  for (const NodeProto& node : nodes) {
    if (!is_standard_domain(node.domain)) {
      ++counts[strformat("{}.{}", node.domain, node.op_type)];
    } else if (!converters().contains(node.op_type)) {
      ++counts[std::string(node.op_type)];
    }
    for (const AttributeProto& attribute : node.attributes)
      count_unsupported(attribute.subgraph_nodes, counts);
  }
}

void refuse_unsupported(const Model& model) {
  std::map<std::string, int> counts;
  count_unsupported(model.graph.nodes, counts);
  if (!counts.empty()) {
    fail("unsupported ops: {}", join(counts, ", ", [](const auto& entry) {
           return strformat("{} ({} {})", entry.first, entry.second,
                            entry.second == 1 ? "node" : "nodes");
         }));
  }
  if (model.opset < oldest_opset || model.opset > newest_opset) {
    fail("opset {} is not supported; Supple reads {} to {}", model.opset, oldest_opset,
         newest_opset);
  }
  if (model.graph.has_sparse_initializers) fail("sparse initializers are not supported");
}

class Importer {
 public:
  Importer(const Model& model, TensorLoader tensors)
      : model_(model), tensors_(std::move(tensors)) {}

  Graph run() {
    const GraphProto& proto = model_.graph;
    for (const TensorProto& weight : proto.initializers) {
      at("initializer " + quote(weight.name),
         [&] { define(weight.name, ops::constant(graph_, tensors_.load(weight))); });
    }
    // An input that also has an initializer is a weight.
    std::vector<ValueInfo> inputs = proto.inputs;
    std::erase_if(inputs, [&](const ValueInfo& input) { return values_.contains(input.name); });
    for (const ValueInfo& input : inputs)
      at("input " + quote(input.name), [&] { add_input(input); });
    for (const NodeProto& node : proto.nodes) at(describe(node), [&] { add_node(node); });
    for (const ValueInfo& output : proto.outputs) {
      at("output " + quote(output.name),
         [&] { graph_.add_output(std::string(output.name), find(output.name)); });
    }
    if (proto.outputs.empty()) fail("the graph has no outputs");
    graph_.prune();
    verify(graph_);
    return rebuild(graph_);
  }

 private:
  static std::string describe(const NodeProto& node) {
    const std::string_view name =
        node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
    return strformat("{} node {}", node.op_type, quote(name));
  }

  void at(const std::string& place, FunctionRef<void()> work) {
    graph_.set_origin(place);
    at_place([&] { return place; }, work);
  }

  void define(std::string_view name, Value value) {
    if (!values_.emplace(name, value).second) fail("the value {} is defined twice", quote(name));
  }

  Value find(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) fail("the value {} is not defined before it is used", quote(name));
    return found->second;
  }

  /// A name for a size that the file leaves unnamed, and that it uses for no other.
  [[nodiscard]] std::string fresh_name(std::string name) const {
    const auto names_it = [&](const ValueInfo& input) {
      return input.shape && std::ranges::count(*input.shape, name, &Dimension::name) > 0;
    };
    while (graph_.sizes().has_symbol(name) || std::ranges::any_of(model_.graph.inputs, names_it))
      name += '_';
    return name;
  }

  void add_input(const ValueInfo& input) {
    if (!input.is_tensor) fail("only tensors are supported as inputs");
    if (!input.shape) fail("the file does not give its rank");
    Type type{dtype_from_onnx(input.data_type)};
    for (const Dimension& size : *input.shape) {
      const bool is_named = !size.name.empty() && size.name != "?";
      const std::string name = is_named ? std::string(size.name)
                                        : fresh_name(strformat("{}_{}", input.name, type.rank()));
      type.shape.push_back(size.value >= 0 ? size.value : graph_.sizes().symbol(name));
    }
    define(input.name, graph_.add_input(std::string(input.name), std::move(type)));
  }

  void add_node(const NodeProto& node) {
    Values inputs;
    for (const std::string_view name : node.inputs)
      inputs.push_back(name.empty() ? Value() : find(name));
    const bool takes_sequences = node.op_type.find("Sequence") != std::string_view::npos;
    for (const Value input : inputs) {
      if (input && input.type().is_list() && !takes_sequences) fail("it cannot take a sequence");
    }
    Call call(node, std::move(inputs), model_.opset, graph_, tensors_);
    const Values results = converters().at(node.op_type)(call);
    call.expect_all_attributes_read();
    for (size_t position = 0; position < node.outputs.size(); ++position) {
      if (node.outputs[position].empty()) continue;
      if (position >= results.size())
        fail("output {} ({}) is not supported", position, quote(node.outputs[position]));
      define(node.outputs[position], ops::settle(results[position]));
    }
  }

  const Model& model_;
  TensorLoader tensors_;
  Graph graph_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace

Graph import_model(const MappedFile& file, const std::filesystem::path& path) {
  return at_place([&] { return path.string(); },
                  [&] {
                    const Model model = read_model(file.bytes);
                    refuse_unsupported(model);
                    return Importer(model, TensorLoader(file, path.parent_path())).run();
                  });
}

}  // namespace supple::onnx
