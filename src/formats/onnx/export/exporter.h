// Writing one graph or region as ONNX nodes.
//
// Each node is written in turn. One that ends a pattern reads past the others in it, which the
// draft then drops unless something else reads them.
#pragma once

#include "formats/onnx/export/sizes.h"
#include "formats/onnx/source.h"
#include "ir/constant.h"

namespace supple::onnx {

class Exporter {
 public:
  /// `outer` is the exporter of the graph that holds this region.
  Exporter(const Graph& graph, Draft& draft, int64_t opset, const Source& source,
           const Exporter* outer = nullptr);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] Draft& draft() const { return draft_; }
  [[nodiscard]] Sizes& sizes() { return sizes_; }
  [[nodiscard]] int64_t opset() const { return opset_; }
  [[nodiscard]] const Source& source() const { return source_; }
  /// Whether NaN and empty reductions must go as in PyTorch, where ONNX leaves them open.
  [[nodiscard]] bool is_strict() const { return !source_.new_opset; }
  /// Throws if the opset is older.
  void need_opset(int64_t opset, std::string_view op) const;

  /// Names an input or a result, and takes the sizes of its new symbols from it.
  void define(Value value, const Name& name);
  /// Writes the nodes, once the inputs are defined.
  void add_nodes();

  Name operator[](Value value);
  /// The value converted to `dtype`, and from there to `carrier` if one is given.
  Name as(Value value, DType dtype, std::optional<DType> carrier = {});
  Name cast(const Name& x, DType from, DType to);
  Name number(Number number, DType dtype);
  Name add(std::string_view op, Names inputs, Fields fields = {});

  /// Whether the value is a result of `op` that only one operand reads.
  [[nodiscard]] bool is_private(Value value, Op op) const;
  /// The nodes that read the value.
  [[nodiscard]] std::span<const Node* const> readers(Value value) const;

 private:
  Names emit(const Node& node);

  const Graph& graph_;
  Draft& draft_;
  int64_t opset_;
  const Source& source_;
  Sizes sizes_;
  std::vector<int> uses_;
  std::unordered_map<Value, std::vector<const Node*>> readers_;
  std::unordered_map<Value, Name> names_;
};

/// The dtype in which ONNX Runtime's kernels can do arithmetic on `dtype`.
constexpr DType carrier_of(DType dtype) {
  if (dtype == DType::bf16) return DType::f32;
  return !is_float(dtype) && size_of(dtype) < 4 ? DType::i32 : dtype;
}

// elementwise.cpp
Name emit_elementwise(Exporter& out, const Node& node);
// views.cpp
Name emit_view(Exporter& out, const Node& node);
Name reshaped(Exporter& out, const Name& x, const Shape& from, const Shape& to);
Name permuted(Exporter& out, const Name& x, const Axes& axes);
Name expanded(Exporter& out, const Name& x, DType dtype, const Shape& from, const Shape& to);
// slices.cpp
Name emit_slice(Exporter& out, Value slice);
/// The slice of size 1 without its axis, if one node gives that.
std::optional<Name> emit_selection(Exporter& out, Value slice);
Name emit_pad(Exporter& out, Value pad);
// indexing.cpp
Name emit_gather(Exporter& out, const Node& node);
Name emit_scatter(Exporter& out, const Node& node);
// reductions.cpp
/// `x` with 0 for each number. Subtracting a sum of these restores the NaN that a comparison lost.
Name only_nans(Exporter& out, const Name& x, DType dtype);
Name emit_reduction(Exporter& out, const Node& node, bool keep_dims);
Name emit_scan(Exporter& out, const Node& node);
Name emit_ranking(Exporter& out, const Node& node);
// layers.cpp
Name emit_matmul(Exporter& out, const Node& node);
std::optional<Name> emit_gemm(Exporter& out, const Node& sum);
Fields conv_fields(const Node& node);
Name emit_conv(Exporter& out, const Node& node);
std::optional<Name> emit_pool(Exporter& out, const Node& reduction, std::optional<double> divisor);
Names emit_layer_norm(Exporter& out, const Node& node);
// structure.cpp
Names emit_branch(Exporter& out, const Node& node);
Names emit_loop(Exporter& out, const Node& node);
Name emit_list(Exporter& out, const Node& node);
Names emit_items(Exporter& out, const Node& node);
Names emit_kept(Exporter& out, const Node& node);

}  // namespace supple::onnx
