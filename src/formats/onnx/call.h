// One ONNX node as its converter sees it, and the tables of converters.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>

#include "formats/onnx/scope.h"
#include "ops/math.h"

namespace supple::onnx {

struct Results;

class OnnxCall {
 public:
  OnnxCall(const NodeProto& node, std::vector<Datum> inputs, Scope& scope)
      : node_(node), inputs_(std::move(inputs)), scope_(scope), is_read_(inputs_.size()) {}

  [[nodiscard]] Scope& scope() const { return scope_; }
  [[nodiscard]] Graph& graph() const { return scope_.graph(); }
  [[nodiscard]] int64_t opset() const { return scope_.opset(); }
  [[nodiscard]] size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool wants(size_t output) const {
    return output < output_count() && !node_.outputs[output].empty();
  }

  /// The inputs of any kind. They all count as understood from then on.
  [[nodiscard]] const std::vector<Datum>& data() const;
  /// One of them, which is empty if it is absent.
  [[nodiscard]] const Datum& datum(size_t position) const;
  /// Says that the input, if there is one, has no bearing on the results.
  void ignore_input(size_t position) const { (void)datum(position); }
  /// A tensor. Throws if it is absent.
  [[nodiscard]] Value input(size_t position) const;
  /// The same, of this rank.
  [[nodiscard]] Value input(size_t position, int64_t rank) const;
  [[nodiscard]] Value optional_input(size_t position) const;
  /// All the inputs, of which there are `count` if that is given. They must have one dtype.
  [[nodiscard]] Values alike_inputs(std::optional<size_t> count = {}) const;
  /// An input's elements as sizes, which are read in each call if they depend on data.
  [[nodiscard]] Shape sizes(size_t position, Sign sign = Sign::any) const;
  /// The same for an input of one element.
  [[nodiscard]] Expr size(size_t position, Sign sign = Sign::any) const;
  /// Whether the input is absent, or its elements are the same in every call.
  [[nodiscard]] bool is_fixed(size_t position) const;
  /// An input's elements, which must be fixed.
  [[nodiscard]] Axes constants(size_t position) const;

  // Attributes. With no fallback, a missing one throws, and so does one of another type.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  /// The same, which must be at least 1.
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  std::optional<double> real(std::string_view name);
  double real(std::string_view name, float fallback) { return real(name).value_or(fallback); }
  std::string_view text(std::string_view name, std::string_view fallback);
  /// One of `options`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  std::optional<Axes> integers(std::string_view name);
  std::optional<std::vector<float>> reals(std::string_view name);
  /// The attribute "axis", counted from the front.
  int64_t axis(int64_t rank, std::optional<int64_t> fallback = {});
  std::optional<Tensor> tensor(std::string_view name);
  const GraphProto& subgraph(std::string_view name);
  /// The attribute, or null. It counts as understood from then on.
  const AttributeProto* attribute(std::string_view name);
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Axes> attribute_or_input(std::string_view name, size_t position);
  /// Throws unless the attribute is missing or has the one value that the converter handles.
  void expect_default(std::string_view name, int64_t value);
  /// What the converter of another op makes of these inputs and this node's attributes.
  Results convert_as(std::string_view op, const Values& inputs);
  /// Throws if the converter ignored an attribute or an input, which might have changed the op's
  /// meaning.
  void expect_all_read() const;

 private:
  /// The attribute, or null. Throws if it holds anything but one number, or a list if `is_list`.
  const AttributeProto* numeric(std::string_view name, bool is_list);

  const NodeProto& node_;
  std::vector<Datum> inputs_;
  Scope& scope_;
  mutable std::vector<bool> is_read_;  ///< For each input.
  std::set<std::string_view> read_;
};

/// What a converter gives: one tensor, or several things. It may give more than the node names.
struct Results {
  Results(Value value) : items{{value}} {}
  Results(const Values& values) : items(values.begin(), values.end()) {}
  Results(std::vector<Datum> data) : items(std::move(data)) {}

  std::vector<Datum> items;
};

/// Adds the nodes for one ONNX node.
using Converter = std::function<Results(OnnxCall&)>;
/// By op type, which follows its domain and a dot unless that is the standard one.
using Converters = std::map<std::string_view, Converter>;

Converters activation_converters();
Converters attention_converters();
Converters block_converters();
Converters contrib_converters();
Converters control_flow_converters();
Converters creation_converters();
Converters detection_converters();
Converters encoder_converters();
Converters feature_converters();
Converters fused_converters();
Converters indexing_converters();
Converters linear_model_converters();
Converters loss_converters();
Converters math_converters();
Converters norm_converters();
Converters optimizer_converters();
Converters packing_converters();
Converters product_converters();
Converters qlinear_converters();
Converters quantization_converters();
Converters random_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters resampling_converters();
Converters scatter_converters();
Converters sequence_converters();
Converters shape_converters();
Converters signal_converters();
Converters tree_converters();
Converters window_converters();

/// `axes` counted from the front and sorted. Throws if one is out of range or repeats.
Axes sorted_axes(Axes axes, int64_t rank);
/// The axes of `x` from `first` on.
Axes axes_from(Value x, int64_t first);

/// Either axis may count from the end.
Value move_axis(Value x, int64_t from, int64_t to);
/// `x` as a matrix, with the axes before `axis` as its rows.
Value as_matrix(Value x, int64_t axis);

/// `x` under another shape, whose sizes must be those that it has.
Value expect_shape(Value x, const Shape& shape, std::string_view what);

/// `x`, computed so that a call raises unless each of its integers is in [0, count).
Value expect_below(Value x, Expr count);

/// A size that must be the same in every call.
int64_t fixed(Expr size, std::string_view what);

}  // namespace supple::onnx
