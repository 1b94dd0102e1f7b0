#include "passes/weights/lower_precision.h"

#include <algorithm>
#include <unordered_map>

#include "base/files.h"
#include "ir/rewrite.h"
#include "kernels/conv/windows.h"
#include "ops/math.h"

namespace supple {
namespace {

using namespace ops;

constexpr int64_t min_terms = 16;
/// A table with shorter rows, or with fewer, is likely to hold settings and not embeddings.
constexpr int64_t min_table_side = 32;

bool is_weight(Value value) {
  if (!static_dims(value.shape())) return false;
  while (has_trait(value.op(), trait::view) || is_widening(value)) value = value.operand(0);
  return is_given(value);
}

class Rounder {
 public:
  Value operator()(Value value) {
    if (value.dtype() != DType::f32) return {};
    Values operands = value.node().operands;
    if (value.op() == Op::gather) {
      const Tensor* table = constant_of(operands[0]);
      if (table == nullptr || table->rank() != 2 || value.attributes().axis != 0 ||
          std::ranges::min(table->shape()) < min_table_side)
        return {};
      operands[0] = rounded(operands[0]).operand(0);
      return widen(apply(Op::gather, operands, value.attributes()));
    }
    if (terms_of(value) < min_terms || !is_weight(operands[1])) return {};
    operands[1] = rounded(operands[1]);
    // The kernels take an image's few channels in f32 in any case.
    const bool is_image =
        value.op() != Op::matmul &&
        operands[0].shape().end()[value.op() == Op::conv ? 1 - value.rank() : -1].range().high <
            min_vector_channels;
    if (!is_image) operands[0] = rounded(operands[0]);
    return apply(value.op(), operands, value.attributes());
  }

 private:
  /// How many are in each sum, if the op is a product with one matrix of weights; else 0.
  static int64_t terms_of(Value value) {
    const bool is_matrix = (value.op() == Op::matmul && value.operand(1).rank() == 2) ||
                           (value.op() == Op::convolve && value.attributes().groups == 1);
    if (is_matrix) return value.operand(1).shape()[0].range().low;
    if (value.op() != Op::conv || value.attributes().groups > 1) return 0;
    return element_count(std::span(value.operand(1).shape()).subspan(1)).range().low;
  }

  Value rounded(Value x) {
    Value source = x;
    while (has_trait(source.op(), trait::view)) source = source.operand(0);
    if (is_widening(source)) return x;
    Value& known = rounded_[x];
    if (!known) {
      const Tensor* weight = constant_of(x);
      known = widen(weight != nullptr
                        ? constant(x.graph(), converted(*weight, DType::bf16), x.type().device)
                        : cast(x, DType::bf16));
      if (weight != nullptr) release_mapped_pages(*weight);
    }
    return known;
  }

  std::unordered_map<Value, Value> rounded_;
};

}  // namespace

Graph lower_precision(const Graph& graph) {
  GraphCopier copier(graph);
  Rounder rounder;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy = copier.copy(node, lower_precision);
    if (const Value lowered = node.types.size() == 1 ? rounder(copy) : Value())
      copier.assign(node, {lowered});
  }
  return copier.finish();
}

}  // namespace supple
