// One ONNX node as its converter sees it, and the tables of converters.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "formats/onnx/tensors.h"
#include "ops/build.h"

namespace supple::onnx {

class Call {
 public:
  Call(const NodeProto& node, Values inputs, int64_t opset, Graph& graph, TensorLoader& tensors)
      : node_(node), inputs_(std::move(inputs)), opset_(opset), graph_(graph), tensors_(tensors) {}

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] int64_t opset() const { return opset_; }
  [[nodiscard]] size_t output_count() const { return node_.outputs.size(); }

  /// Throws if it is absent.
  [[nodiscard]] Value input(size_t position) const;
  [[nodiscard]] Value optional_input(size_t position) const;
  /// All the inputs, of which there are `count` if that is given. They must have one dtype.
  [[nodiscard]] Values alike_inputs(std::optional<size_t> count = {}) const;
  /// An input's elements as sizes. Throws if they depend on the data in tensors.
  [[nodiscard]] Shape sizes(size_t position) const;
  /// The same for an input of one element.
  [[nodiscard]] Expr size(size_t position) const;
  /// An input's elements, which must be the same in every call.
  [[nodiscard]] Axes constants(size_t position) const;

  // Attributes. With no fallback, a missing one throws.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  std::optional<double> real(std::string_view name);
  std::string_view text(std::string_view name, std::string_view fallback);
  std::optional<Axes> integers(std::string_view name);
  std::optional<Tensor> tensor(std::string_view name);
  /// The attribute, or null. It counts as understood from then on.
  const AttributeProto* attribute(std::string_view name);
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Axes> attribute_or_input(std::string_view name, size_t position);
  /// Throws unless the attribute is missing or has the one value that the converter handles.
  void expect_default(std::string_view name, int64_t value);
  /// Throws if the converter ignored an attribute, which might have changed the op's meaning.
  void expect_all_attributes_read() const;

 private:
  const NodeProto& node_;
  Values inputs_;
  int64_t opset_;
  Graph& graph_;
  TensorLoader& tensors_;
  std::set<std::string_view> read_;
};

/// Adds the nodes for one ONNX node. It may return more results than the node names.
using Converter = std::function<Values(Call&)>;
using Converters = std::map<std::string_view, Converter>;

Converters math_converters();
Converters reduction_converters();
Converters shape_converters();
Converters indexing_converters();
Converters network_converters();
Converters sequence_converters();

/// `axes` counted from the front and sorted. Throws if one is out of range or repeats.
Axes sorted_axes(Axes axes, int64_t rank);

/// `x` as a matrix, with the axes before `axis` as its rows.
Value as_matrix(Value x, int64_t axis);

}  // namespace supple::onnx
