// ONNX's losses.
#include "formats/onnx/call.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value likelihood_loss(OnnxCall& call, Value log_chances) {
  const Value given = call.input(1, log_chances.rank() - 1);
  const Value is_counted = call.attribute("ignore_index") != nullptr
                               ? ne(cast(given, DType::i64), call.integer("ignore_index"))
                               : truth(full(given, given.shape(), 1));
  const Value labels = where(is_counted, given, 0);
  const Value weights =
      call.optional_input(2) ? take(widen(call.input(2, 1)), 0, labels) : full(log_chances, {}, 1);
  const Value picked = select(take_along(log_chances, 1, unsqueeze(labels, 1)), 1, 0);
  Value loss = where(is_counted, -picked * weights, 0);
  const auto total = [](Value x) { return apply(Op::reduce_sum, {x}, {.axes = axes_from(x, 0)}); };
  const std::string_view reduction = call.choice("reduction", {"mean", "none", "sum"});
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(where(is_counted, weights, 0));
  return cast(loss, call.input(0).dtype());
}

Values cross_entropy(OnnxCall& call) {
  const Value log_chances = apply(Op::log_softmax, {widen(call.input(0))}, {.axis = 1});
  return {likelihood_loss(call, log_chances), cast(log_chances, call.input(0).dtype())};
}

}  // namespace

Converters loss_converters() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](OnnxCall& c) { return likelihood_loss(c, widen(c.input(0))); }},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
  };
}

}  // namespace supple::onnx
