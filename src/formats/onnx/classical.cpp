#include "formats/onnx/classical.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// By Winitzki's approximation to the inverse of erf, as in ONNX's reference. It is within 0.2%.
Value probit(Value chance) {
  constexpr double shape = 0.147;
  const Value x = cast(chance, DType::f64) * 2 - 1;
  const Value logarithm = log1p(-x * x);
  const Value middle = logarithm * 0.5 + 2 / (std::numbers::pi * shape);
  const Value squared = sqrt(middle * middle - logarithm / shape) - middle;
  const Value magnitude = where(eq(abs(x), 1), HUGE_VAL, sqrt(max(squared, 0) * 2));
  return cast(where(lt(x, 0), -magnitude, magnitude), chance.dtype());
}

/// A softmax in which scores of 0 take no part, and stay 0.
Value softmax_of_nonzero(Value scores) {
  const Value counts = gt(abs(scores), 1e-7);
  const Value highest = reduce(Op::reduce_max, where(counts, scores, -HUGE_VAL), {1});
  const Value weights = where(counts, exp(scores - highest), 0);
  return weights / sum(weights, {1});
}

}  // namespace

std::vector<float> floats_in(OnnxCall& call, std::string_view name) {
  return call.reals(name).value_or(std::vector<float>());
}

Value float_vector(OnnxCall& call, std::string_view name, int64_t count) {
  const std::vector<float> numbers = floats_in(call, name);
  if (std::ssize(numbers) != count)
    fail("the attribute {} should have {} numbers, but has {}", quote(name), count, numbers.size());
  return constant(call.graph(), Tensor::borrow(DType::f32, {count}, numbers.data()).clone());
}

std::optional<Tensor> strings_in(OnnxCall& call, std::string_view name) {
  const AttributeProto* found = call.attribute(name);
  if (found == nullptr) return std::nullopt;
  if (!found->integers.empty() || !found->floats.empty() || found->tensor)
    fail("the attribute {} must be a list of strings", quote(name));
  return string_codes(found->texts, *call.scope().session().model.labels);
}

Value feature_rows(OnnxCall& call, DType dtype, size_t position) {
  const Value x = call.input(position);
  if (x.rank() != 1 && x.rank() != 2) fail("it needs rows of features, not {}", x.type());
  return cast(x.rank() == 1 ? unsqueeze(x, 0) : x, dtype);
}

DType working_dtype(OnnxCall& call) {
  return call.input(0).dtype() == DType::f64 ? DType::f64 : DType::f32;
}

ClassLabels::ClassLabels(OnnxCall& call, std::string_view name) {
  const Axes numbers = call.integers(name).value_or(Axes());
  const std::optional<Tensor> strings = strings_in(call, "classlabels_strings");
  if (numbers.empty() == (!strings || strings->element_count() == 0))
    fail("it needs labels in either {} or \"classlabels_strings\"", quote(name));
  type_ = numbers.empty() ? &string_type : nullptr;
  codes_ = numbers.empty()
               ? *strings
               : Tensor::borrow(DType::i64, {std::ssize(numbers)}, numbers.data()).clone();
}

Datum ClassLabels::at(Value positions) const {
  positions = cast(positions, DType::i64);
  if (std::ranges::equal(std::span(codes_.data<int64_t>(), count()), first_axes(count())))
    return {positions, type_};
  return {take(constant(positions.graph(), codes_), 0, positions), type_};
}

PostTransform post_transform_in(OnnxCall& call) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC",
                                                         "SOFTMAX_ZERO", "PROBIT"};
  const auto* found = std::ranges::find(names, call.choice("post_transform", names));
  return static_cast<PostTransform>(found - names.begin());
}

Value transformed(Value scores, PostTransform how) {
  if (how == PostTransform::probit) return probit(scores);
  if (scores.shape()[1] == 1) return scores;
  switch (how) {
    case PostTransform::softmax: return apply(Op::softmax, {scores}, {.axis = 1});
    case PostTransform::logistic: return sigmoid(scores);
    case PostTransform::softmax_zero: return softmax_of_nonzero(scores);
    default: return scores;
  }
}

Value both_scores(Value second, PostTransform how, bool is_chance) {
  if (how == PostTransform::probit)
    fail("PROBIT has no agreed meaning for one score of two classes");
  const Value pair = broadcast(second, {second.shape()[0], 2});
  const bool is_logistic = how == PostTransform::logistic;
  const Value first = is_chance && !is_logistic ? 1 - pair : -pair;
  const Value scores = where(eq(positions(pair, 1), 0), first, pair);
  return is_logistic ? sigmoid(scores) : scores;
}

Value best_column(Value scores) { return apply(Op::argmax, {scores}, {.axis = 1}); }

}  // namespace supple::onnx
