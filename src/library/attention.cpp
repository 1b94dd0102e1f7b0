// `attention`, and the ops that share its masks.
#include "library/causal_mask.h"
#include "library/descriptor.h"

namespace supple::library {
namespace {

void add_masks(CallDraft& call, std::span<const Value> masks, const Shape& scores,
               Layouts& layouts) {
  for (const Value mask : masks)
    call.operands.push_back(mask ? layouts.view(mask, scores) : StridedView());
}

Shape scores_of(const Node& node) {
  Shape scores = with_batch(node, node.operands[0]);
  scores.back() = node.operands[1].shape().end()[-2];
  if (node.op != Op::ragged_attention) return scores;
  const Shape& batch = node.attributes.shape;
  std::fill(scores.end() - 2, scores.end(), batch[1]);
  return joined({Shape{batch[0]}, scores});
}

CallDraft draft_attention(const Node& node, std::span<const Value> operands, Layouts& layouts,
                          Reads reads) {
  const Attributes& at = node.attributes;
  CallDraft call{to_string(node.op)};
  for (const Value operand : operands.first(3))
    call.operands.push_back(layouts.view(operand, with_batch(node, operand), reads));
  add_masks(call, operands.subspan(3), scores_of(node), layouts);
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

CallDraft ragged_attention_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value places = node.operands.back();
  CallDraft call =
      draft_attention(node, std::span(node.operands).first(7), layouts, Reads::halves_too);
  call.operands.push_back(layouts.dense(places, places.shape()));
  call.sizes = node.attributes.shape;
  return call;
}

/// It takes the sequences to be equally long, so it may count too few.
Expr ragged_attention_operations(const Node& node) {
  return sym::floor_div(attention_operations(node), sym::max(node.attributes.shape[0], 1));
}

CallDraft attention_gradients_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value gradient = node.operands.back();
  CallDraft call =
      draft_attention(node, std::span(node.operands).first(7), layouts, Reads::own_dtype);
  call.operands.push_back(layouts.view(gradient, gradient.shape()));
  return call;
}

/// There are five products, and the scores are one of them.
Expr attention_gradient_operations(const Node& node) {
  return 10 * element_count(node.operands[0].shape()) * node.operands[1].shape().end()[-2];
}

CallDraft mask_peaks_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Attributes& at = node.attributes;
  CallDraft call{"mask_peaks", {}, row_major(node, node.types[0].shape), at.shape};
  add_masks(call, node.operands, at.shape, layouts);
  call.attributes = {{"fill", at.fill}, {"adds_fill", at.adds_fill}};
  return call;
}

}  // namespace

const Descriptor ragged_attention = {.on_cpu = ragged_attention_for_cpu,
                                     .operations = ragged_attention_operations,
                                     .writes_any_order = true};
const Descriptor attention_gradients = {.on_cpu = attention_gradients_for_cpu,
                                        .operations = attention_gradient_operations};
const Descriptor mask_peaks = {mask_peaks_for_cpu};

const Descriptor attention = {.on_cpu =
                                  [](const Node& node, Layouts& layouts, Isa /*isa*/) {
                                    return draft_attention(node, node.operands, layouts,
                                                           Reads::halves_too);
                                  },
                              .on_gpu = attention_for_gpu,
                              .operations = attention_operations,
                              .writes_any_order = true};

}  // namespace supple::library
