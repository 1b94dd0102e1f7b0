#include "formats/onnx/export/exporter.h"

#include "base/fail.h"
#include "formats/onnx/tensors.h"

namespace supple::onnx {
namespace {

/// Larger constants are converted by a node, so that the file holds them as they are.
constexpr int64_t max_converted_elements = 1024;

}  // namespace

Exporter::Exporter(const Graph& graph, Draft& draft, int64_t opset, const Source& source,
                   const Exporter* outer)
    : graph_(graph),
      draft_(draft),
      opset_(opset),
      source_(source),
      sizes_(draft, outer == nullptr ? nullptr : &outer->sizes_),
      uses_(count_uses(graph)) {
  for (const Node& node : graph.nodes()) {
    for (const Value operand : node.operands) readers_[operand].push_back(&node);
  }
}

void Exporter::need_opset(int64_t opset, std::string_view op) const {
  if (opset_ < opset)
    fail("it needs {} of opset {}, and the file's opset is {}", op, opset, opset_);
}

void Exporter::define(Value value, const Name& name) {
  names_[value] = name;
  if (!value.type().is_list()) sizes_.bind_axes(name, value.shape());
}

void Exporter::add_nodes() {
  for (const Node& node : graph_.nodes()) {
    if (is_given(node)) continue;
    const Names results = at_place([&] { return place_of(node); }, [&] { return emit(node); });
    for (const Value result : node.results()) {
      define(result, results[result.result()]);
      if (node.op != Op::host_call) draft_.annotate(names_[result], result.type());
    }
  }
}

Name Exporter::operator[](Value value) {
  if (!value) return {};
  Name& name = names_[value];
  if (name.empty()) name = draft_.catalogue().constant(*constant_of(value));
  return name;
}

Name Exporter::as(Value value, DType dtype, std::optional<DType> carrier) {
  const DType last = carrier.value_or(dtype);
  const Tensor* tensor = constant_of(value);
  if (tensor != nullptr && tensor->element_count() <= max_converted_elements)
    return draft_.catalogue().constant(converted(converted(*tensor, dtype), last));
  return cast(cast((*this)[value], value.dtype(), dtype), dtype, last);
}

Name Exporter::cast(const Name& x, DType from, DType to) {
  return from == to ? x : add("Cast", {x}, integer("to", dtype_to_onnx(to)));
}

Name Exporter::number(Number number, DType dtype) {
  return draft_.catalogue().constant(tensor_of(number, dtype));
}

Name Exporter::add(std::string_view op, Names inputs, Fields fields) {
  return draft_.add(op, std::move(inputs), std::move(fields), 1)[0];
}

bool Exporter::is_private(Value value, Op op) const {
  return value.op() == op && uses_[value.node().position] == 1;
}

std::span<const Node* const> Exporter::readers(Value value) const {
  const auto found = readers_.find(value);
  return found == readers_.end() ? std::span<const Node* const>() : found->second;
}

Names Exporter::emit(const Node& node) {
  const Attributes& at = node.attributes;
  const DType dtype = node.types[0].dtype;
  if (has_trait(node.op, trait::elementwise)) return {emit_elementwise(*this, node)};
  if (has_trait(node.op, trait::view)) return {emit_view(*this, node)};
  if (has_trait(node.op, trait::reduction)) return {emit_reduction(*this, node, at.keep_dims)};
  if (has_trait(node.op, trait::scans)) return {emit_scan(*this, node)};
  if (has_trait(node.op, trait::scatters)) return {emit_scatter(*this, node)};
  if (has_trait(node.op, trait::takes_list)) return emit_items(*this, node);
  const auto unary = [&](std::string_view op, Fields fields = {}) -> Names {
    const DType carrier = carrier_of(dtype);
    return {
        cast(add(op, {as(node.operands[0], dtype, carrier)}, std::move(fields)), carrier, dtype)};
  };
  switch (node.op) {
    case Op::size: return {sizes_.scalar(at.size)};
    case Op::sizes: return {sizes_.vector(at.shape)};
    case Op::iota:
      return {add("Range", {sizes_.scalar(0), sizes_.scalar(at.size), sizes_.scalar(1)})};
    case Op::pad: return {emit_pad(*this, node)};
    case Op::cat: {
      Names pieces;
      for (const Value piece : node.operands) pieces.push_back(as(piece, dtype));
      return {add("Concat", pieces, integer("axis", at.axis))};
    }
    case Op::gather: return {emit_gather(*this, node)};
    case Op::argsort:
    case Op::argmin:
    case Op::argmax: return {emit_ranking(*this, node)};
    case Op::matmul: return {emit_matmul(*this, node)};
    case Op::conv: return {emit_conv(*this, node)};
    case Op::layer_norm: return emit_layer_norm(*this, node);
    case Op::mean: return {emit_reduction(*this, node, at.keep_dims)};
    case Op::relu: return unary("Relu");
    case Op::sigmoid: return unary("Sigmoid");
    case Op::gelu: return unary("Gelu", at.approximate ? text("approximate", "tanh") : "");
    case Op::softmax: return unary("Softmax", integer("axis", at.axis - node.types[0].rank()));
    case Op::log_softmax:
      return unary("LogSoftmax", integer("axis", at.axis - node.types[0].rank()));
    case Op::split:
    case Op::unbind: return {emit_list(*this, node)};
    case Op::if_: return emit_branch(*this, node);
    case Op::loop: return emit_loop(*this, node);
    case Op::read_size:
      sizes_.bind_value((*this)[node.operands[0]], at.size);
      return {(*this)[node.operands[0]]};
    case Op::host_call: return emit_kept(*this, node);
    default: fail("ONNX has no such op");
  }
}

}  // namespace supple::onnx
