#include "formats/onnx/lookup.h"

#include <algorithm>
#include <set>

namespace supple::onnx {
namespace {

const Converters& converters() {
  static const Converters all = [] {
    Converters merged;
    for (const auto family : {activation_converters, attention_converters,    block_converters,
                              contrib_converters,    control_flow_converters, creation_converters,
                              detection_converters,  indexing_converters,     loss_converters,
                              math_converters,       norm_converters,         product_converters,
                              qlinear_converters,    quantization_converters, random_converters,
                              recurrent_converters,  reduction_converters,    resampling_converters,
                              scatter_converters,    sequence_converters,     shape_converters,
                              signal_converters,     window_converters}) {
      merged.merge(family());
    }
    for (const auto family :
         {encoder_converters, feature_converters, fused_converters, linear_model_converters,
          optimizer_converters, packing_converters, tree_converters}) {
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

}  // namespace

const Converter* find_converter(const NodeProto& node) { return find_converter(full_name(node)); }

const Converter* find_converter(std::string_view op) {
  const auto found = converters().find(op);
  return found == converters().end() ? nullptr : &found->second;
}

void refuse_unsupported_ops(const Model& model) {
  const std::map<std::string, int> counts = Census(model).unsupported;
  if (counts.empty()) return;
  const auto is_blocked = [](const auto& entry) {
    return entry.first.starts_with("com.microsoft.nchwc.");
  };
  if (std::ranges::any_of(counts, is_blocked)) {
    fail(
        "ONNX Runtime saved it at ORT_ENABLE_ALL, in a layout that depends on the CPU and that the "
        "file does not state: use the original model, or save it at ORT_ENABLE_EXTENDED");
  }
  const std::string list = join(counts, ", ", [](const auto& entry) {
    return strformat("{} ({} {})", entry.first, entry.second, entry.second == 1 ? "node" : "nodes");
  });
  fail("unsupported ops: {}", list);
}

}  // namespace supple::onnx
