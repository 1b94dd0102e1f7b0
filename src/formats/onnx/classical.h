// What the ops of `ai.onnx.ml` have in common. Where ONNX is vague, they do as ONNX Runtime does.
#pragma once

#include "formats/onnx/call.h"
#include "formats/onnx/string_codes.h"

namespace supple::onnx {

/// A vector constant, converted to `dtype`.
template <class Element>
Value constant_vector(Graph& graph, const std::vector<Element>& numbers, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, {std::ssize(numbers)});
  for (size_t i = 0; i < numbers.size(); ++i) {
    using Wide = std::conditional_t<std::is_integral_v<Element>, int64_t, double>;
    write_number(dtype, tensor.data() + i * size_of(dtype), static_cast<Wide>(numbers[i]));
  }
  return ops::constant(graph, std::move(tensor));
}

/// The attribute's floats, of which there are none if it is missing.
std::vector<float> floats_in(OnnxCall& call, std::string_view name);
/// The same, of which there must be `count`, as an f32 constant.
Value float_vector(OnnxCall& call, std::string_view name, int64_t count);
/// The attribute's strings as a vector of codes, unless it is missing.
std::optional<Tensor> strings_in(OnnxCall& call, std::string_view name);

/// An input as [rows, features] in `dtype`. A vector is one row.
Value feature_rows(OnnxCall& call, DType dtype, size_t position = 0);
/// f64 for an input of f64, and otherwise f32.
DType working_dtype(OnnxCall& call);

/// The labels of a classifier or a `ZipMap`: `classlabels_strings`, or the integers of `name`.
class ClassLabels {
 public:
  ClassLabels(OnnxCall& call, std::string_view name);

  [[nodiscard]] int64_t count() const { return codes_.element_count(); }
  /// The labels at these positions.
  [[nodiscard]] Datum at(Value positions) const;

 private:
  Tensor codes_;
  const NarrowType* type_ = nullptr;
};

/// With their numbers in `TreeEnsemble`.
enum class PostTransform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// The attribute `post_transform`, where it is a string.
PostTransform post_transform_in(OnnxCall& call);
/// Transforms each row of scores. A lone score takes only the probit.
Value transformed(Value scores, PostTransform how);
/// The scores of two classes, from a column of the second's. Unless the transform is logistic, the
/// first gets what the second lacks of 1 if `is_chance`, and else the opposite score.
Value both_scores(Value second, PostTransform how, bool is_chance);

/// The position of the first of the highest scores in each row.
Value best_column(Value scores);

}  // namespace supple::onnx
