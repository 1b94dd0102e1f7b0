#include "passes/weights/lower_precision.h"

#include <algorithm>
#include <unordered_map>

#include "base/files.h"
#include "ir/constant.h"
#include "ir/promotion.h"
#include "ir/rewrite.h"
#include "ops/math.h"
#include "ops/quantize.h"
#include "passes/weights/layer_roles.h"
#include "passes/weights/pieces.h"
#include "passes/weights/rounding.h"

namespace supple {
namespace {

using namespace ops;

constexpr int64_t min_terms = 16;
/// A table with shorter rows, or with fewer, is likely to hold settings and not embeddings.
constexpr int64_t min_table_side = 32;
/// A table with a number this large is likely to hold a mask, which rounding would spoil.
constexpr float mask_magnitude = 1e4;

/// With fewer weights, finding the range of what they multiply takes longer than codes save.
constexpr int64_t min_coded_weights = 4096;

bool is_weight(Value value) {
  if (!static_dims(value.shape())) return false;
  while (has_trait(value.op(), trait::view) || is_widening(value)) value = value.operand(0);
  return is_given(value);
}

class Rounder {
 public:
  Rounder(Precision precision, bool needs_blocks)
      : precision_(precision), needs_blocks_(needs_blocks) {}

  Value operator()(Value value, bool is_inner) {
    if (value.op() == Op::gather) return with_rounded_table(value);
    if (terms_of(value) < min_terms) return {};
    if (precision_ != Precision::bf16) return with_codes(value, is_inner);
    if (value.dtype() != DType::f32 || !is_weight(value.operand(1))) return {};
    Values operands = value.node().operands;
    for (Value& operand : std::span(operands).first(2)) operand = rounded(operand);
    return apply(value.op(), operands, value.attributes());
  }

 private:
  /// How many are in each sum, if the op is a product with one matrix of weights; else 0.
  static int64_t terms_of(Value value) {
    if (value.op() == Op::matmul && value.operand(1).rank() == 2)
      return value.operand(1).shape()[0].range().low;
    if (value.op() != Op::conv || value.attributes().groups > 1) return 0;
    return element_count(std::span(value.operand(1).shape()).subspan(1)).range().low;
  }

  Value with_rounded_table(Value value) {
    Values operands = value.node().operands;
    const Tensor* table = constant_of(operands[0]);
    if (table == nullptr || computed_in(value.dtype()) != DType::f32 || table->rank() != 2 ||
        value.attributes().axis != 0 || operands.size() != 2 ||
        std::ranges::min(table->shape()) < min_table_side || !stays_below(*table, mask_magnitude))
      return {};
    if (precision_ == Precision::bf16) {
      if (is_half(value.dtype())) return {};
      operands[0] = rounded(operands[0]).operand(0);
      return widen(apply(Op::gather, operands, value.attributes()));
    }
    const Value codes =
        once(table_codes_, operands[0], [&] { return in_eight_bits(operands[0], 0); });
    return codes
               ? cast(gather_before_decoding(codes, operands[1], value.attributes()), value.dtype())
               : codes;
  }

  Value with_codes(Value value, bool is_inner) {
    const Value x = value.operand(0);
    const Value weight = value.operand(1);
    const bool is_matrix = value.op() == Op::matmul;
    if (pieces_of(weight).empty() ||
        element_count(weight.shape()).range().low < min_coded_weights ||
        computed_in(value.dtype()) != DType::f32)
      return {};
    const bool takes_blocks = (precision_ == Precision::int4 || needs_blocks_) && is_matrix &&
                              terms_of(value) % block_terms == 0;
    const Value codes = once(rounded_, weight, [&] {
      if (!takes_blocks) return in_eight_bits(weight, is_matrix ? 1 : 0);
      const bool is_head = needs_blocks_ && !is_inner;
      return in_blocks(weight, precision_ == Precision::int4 && !is_head ? 4 : 8);
    });
    if (!codes) return {};
    Axes axes = first_axes(x.rank());
    axes.erase(axes.begin(), is_matrix ? axes.end() - 1 : axes.begin() + 1);
    Values operands = value.node().operands;
    for (Value& operand : operands) operand = operand ? widen(operand) : operand;
    if (!takes_blocks)
      operands[0] = once(is_matrix ? row_codes_ : image_codes_, x,
                         [&] { return in_eight_bits_per_call(operands[0], axes); });
    operands[1] = codes;
    return cast(apply(value.op(), operands, value.attributes()), value.dtype());
  }

  using Known = std::unordered_map<Value, Value>;

  static Value once(Known& known, Value key, FunctionRef<Value()> make) {
    const auto found = known.find(key);
    return found != known.end() ? found->second : known[key] = make();
  }

  Value rounded(Value x) {
    const Value source = behind_views(x);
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

  Precision precision_;
  bool needs_blocks_;
  Known rounded_;
  Known table_codes_;
  Known row_codes_;
  Known image_codes_;
};

}  // namespace

Graph lower_precision(const Graph& graph, Precision precision) {
  GraphCopier copier(graph);
  Rounder rounder(precision, has_open_residual(graph));
  const std::vector<bool> is_inner = find_inner_nodes(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy =
        copier.copy(node, [&](const Graph& region) { return lower_precision(region, precision); });
    if (const Value lowered =
            node.types.size() == 1 ? rounder(copy, is_inner[node.position]) : Value())
      copier.assign(node, {lowered});
  }
  return copier.finish();
}

}  // namespace supple
