#include "passes/simplify/delay_dequantize.h"

#include "ir/constant.h"
#include "ir/rewrite.h"
#include "ops/quantize.h"

namespace supple {
namespace {

bool is_dequantized_weight(Value value) {
  if (value.op() != Op::dequantize) return false;
  const Value codes = behind_views(value.operand(0));
  return codes.op() == Op::constant;
}

}  // namespace

Graph delay_dequantize(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    if (value.op() == Op::gather && value.node().operands.size() == 2)
      return ops::gather_before_decoding(value.operand(0), value.operand(1), value.attributes());
    const bool moves = has_trait(value.op(), trait::view) &&
                       (value.op() != Op::permute || value.rank() != 2) &&
                       is_dequantized_weight(value.operand(0));
    return moves ? ops::view_before_decoding(value) : Value();
  });
}

}  // namespace supple
