#include "passes/weights/pack_weights.h"

#include <algorithm>
#include <map>

#include "base/matrix.h"
#include "base/panels.h"
#include "ir/rewrite.h"
#include "kernels/gemm/formats.h"
#include "ops/build.h"
#include "ops/known_values.h"
#include "passes/weights/exact_halves.h"
#include "passes/weights/pieces.h"
#include "passes/weights/weight_store.h"

namespace supple {
namespace {

/// The positions of the operands that its kernel wants in panels.
std::vector<size_t> weight_positions(const Node& node) {
  switch (node.op) {
    case Op::matmul_blocks: return {1, 2, 3};
    case Op::matmul_bytes:
    case Op::convolve_bytes: return {1};
    case Op::matmul:
    case Op::convolve:
      if (node.types[0].dtype == DType::f32 && node.attributes.groups == 1) return {1};
      [[fallthrough]];
    default: return {};
  }
}

Pieces packable(Value operand) {
  return operand && operand.rank() == 2 ? pieces_of(operand) : Pieces();
}

Dims shape_of(const Pieces& pieces) {
  Dims shape = {pieces[0]->shape()[0], 0};
  for (const Tensor* piece : pieces) shape[1] += piece->shape()[1];
  return shape;
}

/// A smaller matrix stays in cache, where widening it would only take time.
constexpr int64_t min_narrowed_elements = 1 << 16;

DType packed_dtype(const Node& node, const Pieces& pieces) {
  const Dims shape = shape_of(pieces);
  const DType own = pieces[0]->dtype();
  if (node.op != Op::matmul || own != DType::f32 || shape[0] % 2 != 0 ||
      shape[0] * shape[1] < min_narrowed_elements)
    return own;
  const auto all = [&](auto fits) {
    return std::ranges::all_of(pieces, [&](const Tensor* piece) { return fits(*piece); });
  };
  if (all(fits_bf16)) return DType::bf16;
  return all(fits_f16) ? DType::f16 : own;
}

WeightRequest request_for(const Node& node, const Pieces& pieces, int64_t panel_width) {
  const WeightFormat& format = *format_holding(packed_dtype(node, pieces));
  WeightRequest request{
      {}, format.name, panel_shape(shape_of(pieces), panel_width, format.word_terms), format.dtype};
  for (const Tensor* piece : pieces) request.sources.push_back(*piece);
  return request;
}

/// Pieces are joined only here, so that one such copy exists at a time.
void fill_panels(const WeightRequest& request, const Tensor& room) {
  const auto narrowed = [&](const Tensor& source) {
    return request.dtype == source.dtype() ? source : exact_halves(source, request.dtype);
  };
  if (request.sources.size() == 1) return pack_panels(narrowed(request.sources[0]), room);
  const int64_t depth = request.sources[0].shape()[0];
  const Tensor joined = Tensor::empty(request.dtype, {room.shape()[0] * room.shape()[2], depth});
  int64_t columns = 0;
  for (const Tensor& source : request.sources) {
    const Tensor piece = narrowed(source);
    turned(piece).copy_to(joined.data() + columns * depth * size_of(request.dtype));
    columns += piece.shape()[1];
  }
  pack_panels(joined.view({depth, columns}, {1, depth}), room);
}

/// Whether the value is f32 again of what `pack_weights` made 16 bits.
bool undoes_narrowing(const Node& node) {
  return node.op == Op::cast && node.operands[0].attributes().narrowed;
}

}  // namespace

Graph pack_weights(const Graph& graph, int64_t panel_width) {
  std::vector<WeightRequest> requests;
  std::map<Pieces, size_t> numbers;
  for (const Node& node : graph.nodes()) {
    for (const size_t position : weight_positions(node)) {
      const Pieces pieces = packable(node.operands[position]);
      if (!pieces.empty() && numbers.emplace(pieces, requests.size()).second)
        requests.push_back(request_for(node, pieces, panel_width));
    }
  }
  const std::vector<Tensor> panels = obtain_weights(
      requests, [&](size_t i, const Tensor& room) { fill_panels(requests[i], room); });

  Values matrices(requests.size());
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy =
        copier.copy(node, [&](const Graph& region) { return pack_weights(region, panel_width); });
    const auto constant = [&](const Tensor& tensor) {
      return ops::constant(copier.graph(), tensor, node.types[0].device);
    };
    Values operands = copy.operands;
    for (const size_t position : weight_positions(node)) {
      const Pieces pieces = packable(node.operands[position]);
      if (pieces.empty()) continue;
      Value& matrix = matrices[numbers.at(pieces)];
      if (!matrix) {
        const Tensor& packed = panels[numbers.at(pieces)];
        const Dims shape = shape_of(pieces);
        matrix = ops::apply(Op::from_panels, {constant(packed)},
                            {.size = shape[1], .narrowed = packed.dtype() != pieces[0]->dtype()});
        matrix = ops::slice(matrix, 0, 0, shape[0]);
      }
      operands[position] = ops::cast(matrix, operands[position].dtype());
    }
    if (is_depthwise(node) && is_widening(operands[1]) && stored_weight(operands[1]) != nullptr)
      operands[1] = constant(converted(*stored_weight(operands[1]), DType::f32));
    if (operands != copy.operands)
      copier.assign(node, {ops::apply(node.op, std::move(operands), copy.attributes)});
  }
  return copier.finish();
}

Graph unpack_weights(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    if (value.op() == Op::convolve && value.operand(3)) {
      return ops::apply(Op::convolve, {value.operand(0), value.operand(1), value.operand(2)},
                        value.attributes());
    }
    if (value.attributes().narrowed) return {};
    if (undoes_narrowing(value.node())) {
      const std::optional<Tensor> halves = ops::fold(value.operand(0).node());
      if (!halves) return {};
      return ops::constant(value.graph(), converted(*halves, DType::f32), value.type().device);
    }
    // A slice of the words' padding goes with them, so that the weight is a plain constant again.
    const Value matrix = value.op() == Op::slice ? value.operand(0) : value;
    const bool is_packed =
        value.op() == Op::from_panels && constant_of(value.operand(0)) != nullptr;
    if (!is_packed && (matrix == value || constant_of(matrix) == nullptr)) return {};
    const std::optional<Tensor> plain = ops::fold(value.node());
    return plain ? ops::constant(value.graph(), *plain, value.type().device) : Value();
  });
}

}  // namespace supple
