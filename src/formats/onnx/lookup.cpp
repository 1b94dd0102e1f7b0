#include "formats/onnx/lookup.h"

#include <algorithm>
#include <set>

namespace supple::onnx {
namespace {

const Converters& converters() {
  static const Converters all = [] {
    Converters merged;
    for (const auto family : {activation_converters,   attention_converters, contrib_converters,
                              control_flow_converters, creation_converters,  detection_converters,
                              indexing_converters,     loss_converters,      math_converters,
                              norm_converters,         product_converters,   random_converters,
                              recurrent_converters,    reduction_converters, resampling_converters,
                              scatter_converters,      sequence_converters,  shape_converters,
                              signal_converters,       window_converters}) {
      merged.merge(family());
    }
    return merged;
  }();
  return all;
}

std::string full_name(const NodeProto& node) {
  return is_standard_domain(node.domain) ? std::string(node.op_type)
                                         : strformat("{}.{}", node.domain, node.op_type);
}

/// Counts the nodes with no converter, in all the graphs and functions that can be reached.
class Census {
 public:
  explicit Census(const Model& model) : model_(model) {
    for (waiting_ = {&model.graph}; !waiting_.empty();) {
      const GraphProto& graph = *waiting_.back();
      waiting_.pop_back();
      for (const NodeProto& node : graph.nodes) visit(node);
    }
  }

  std::map<std::string, int> unsupported;

 private:
  void visit(const NodeProto& node) {
    if (const FunctionProto* function = function_for(model_, node)) {
      if (seen_.insert(function).second) waiting_.push_back(&function->body);
    } else if (find_converter(node) == nullptr) {
      ++unsupported[full_name(node)];
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) waiting_.push_back(attribute.graph.get());
    }
  }

  const Model& model_;
  std::vector<const GraphProto*> waiting_;
  std::set<const FunctionProto*> seen_;
};

bool is_quantised(std::string_view op) {
  return std::ranges::any_of(std::array{"uantize", "QLinear", "Integer", "NBits", "QAttention"},
                             [&](const char* part) { return op.find(part) != op.npos; });
}

}  // namespace

const Converter* find_converter(const NodeProto& node) {
  const auto found = converters().find(full_name(node));
  return found == converters().end() ? nullptr : &found->second;
}

void refuse_unsupported_ops(const Model& model) {
  const std::map<std::string, int> counts = Census(model).unsupported;
  if (counts.empty()) return;
  const std::string list = join(counts, ", ", [](const auto& entry) {
    return strformat("{} ({} {})", entry.first, entry.second, entry.second == 1 ? "node" : "nodes");
  });
  const bool quantised = std::ranges::any_of(counts | std::views::keys, is_quantised);
  fail("unsupported ops: {}{}", list,
       quantised ? "; quantised models are not supported, so load the float model instead" : "");
}

}  // namespace supple::onnx
