// `attention`.
#include "library/causal_mask.h"
#include "library/descriptor.h"

namespace supple::library {
namespace {

CallDraft draft_attention(const Node& node, std::span<const Value> operands, Layouts& layouts,
                          Reads reads) {
  const Attributes& at = node.attributes;
  CallDraft call{"attention"};
  for (const Value operand : operands.first(3))
    call.operands.push_back(layouts.view(operand, with_batch(node, operand), reads));
  Shape scores = node.types[0].shape;
  scores.back() = operands[1].shape().end()[-2];
  for (const Value mask : operands.subspan(3))
    call.operands.push_back(mask ? layouts.view(mask, scores) : StridedView());
  call.result = layouts.view(node, node.types[0].shape);
  call.attributes = {{"scale", at.scale},
                     {"cap", at.cap},
                     {"fill", at.fill},
                     {"adds_fill", at.adds_fill},
                     {"zero_masked", at.zero_masked},
                     {"zero_nan", at.zero_nan}};
  return call;
}

/// Its masks are as `lower-gpu-masks` leaves them.
CallDraft attention_for_gpu(const Node& node, Layouts& layouts) {
  const std::span<const Value> operands = node.operands;
  for (Value operand : operands.first(3)) {
    // cuDNN takes contiguous rows. Heads that repeat are stored once.
    while (operand.op() == Op::broadcast && operand.operand(0).rank() > 0 &&
           operand.operand(0).shape().back() == operand.shape().back())
      operand = operand.operand(0);
    layouts.rows(operand);
  }
  CallDraft call = draft_attention(node, operands.first(4), layouts, Reads::own_dtype);
  if (const Value causal = operands[4]) {
    const std::optional<Expr> lead =
        causal_lead(causal, operands[0].shape().end()[-2], operands[1].shape().end()[-2]);
    SUPPLE_ASSERT(lead.has_value());
    call.sizes = {*lead};
  }
  const DType dtype = node.types[0].dtype;
  call.gpu_kernels = {{"attend", dtype}, {"join_stretches", dtype}};
  return call;
}

Expr attention_operations(const Node& node) {
  const std::span<const Expr> result = node.types[0].shape;
  const Shape& keys = node.operands[1].shape();
  return 2 * element_count(result.first(result.size() - 1)) * keys.end()[-2] *
         (keys.back() + result.back());
}

}  // namespace

const Descriptor attention = {.on_cpu =
                                  [](const Node& node, Layouts& layouts, Isa /*isa*/) {
                                    return draft_attention(node, node.operands, layouts,
                                                           Reads::halves_too);
                                  },
                              .on_gpu = attention_for_gpu,
                              .operations = attention_operations,
                              .writes_any_order = true};

}  // namespace supple::library
