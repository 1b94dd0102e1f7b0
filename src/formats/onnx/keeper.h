// Importing a file in order to write it out again: which nodes stay whole, and their stand-ins.
#pragma once

#include "formats/onnx/scope.h"
#include "formats/onnx/source.h"

namespace supple::onnx {

class Keeper {
 public:
  /// `opset` is that of the file to be written.
  Keeper(const Model& model, int64_t opset, Source& source);

  /// Whether the exporter writes the node's op back at least as plainly, or may fold it away.
  static bool is_worth_converting(const NodeProto& node, std::span<const Datum> inputs);
  /// Whether the node means the same in the new file as it does under `opset`.
  [[nodiscard]] bool can_keep(const NodeProto& node, int64_t opset,
                              std::span<const Datum> inputs) const;

  /// The types that the file states for the node's outputs. Sizes may be stale, so each is new.
  [[nodiscard]] std::vector<std::optional<Type>> stated_types(const NodeProto& node,
                                                              const Graph& graph) const;

  /// Adds a stand-in for the node. `operands` are its inputs and then its captures. An output with
  /// no type is opaque, and only other kept nodes can read it.
  std::vector<Datum> keep(Graph& graph, const NodeProto& node, int64_t opset,
                          std::span<const Datum> operands, std::vector<std::optional<Type>> types);
  Datum keep_weight(Graph& graph, const TensorProto& weight, TensorLoader& tensors);
  Datum keep_input(Graph& graph, const ValueInfo& input);
  Value output(Graph& graph, const ValueInfo& output, const Datum& datum);

 private:
  /// The datum as one value, which for a sequence takes a node.
  Value as_value(Graph& graph, const Datum& datum);
  std::vector<Datum> add(Graph& graph, KeptNode node, Values operands,
                         const std::vector<std::optional<Type>>& types);

  const Model& model_;
  int64_t opset_;
  Source& source_;
  std::unordered_map<std::string_view, const ValueInfo*> stated_;
};

}  // namespace supple::onnx
