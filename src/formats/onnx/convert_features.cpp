// The ops of `ai.onnx.ml` that scale, fill in, pick and join numeric features.
#include <cmath>

#include "formats/onnx/classical.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// One number for all of `x`, or one for each of its features, which `x` is made to match.
template <class Element>
Value per_feature(Value& x, const std::vector<Element>& numbers, std::string_view name) {
  const Value vector = constant_vector(x.graph(), numbers, x.dtype());
  if (numbers.size() == 1) return reshape(vector, {});
  if (numbers.empty()) fail("the attribute {} is missing", quote(name));
  if (x.rank() != 1 && x.rank() != 2) fail("it needs rows of features, not {}", x.type());
  Shape shape = x.shape();
  shape.back() = std::ssize(numbers);
  x = expect_shape(x, shape, "the features");
  return vector;
}

Value scaler(OnnxCall& call) {
  Value x = cast(call.input(0), working_dtype(call));
  const Value offset = per_feature(x, floats_in(call, "offset"), "offset");
  const Value scale = per_feature(x, floats_in(call, "scale"), "scale");
  return cast((x - offset) * scale, DType::f32);
}

Value normalizer(OnnxCall& call) {
  const Value x = feature_rows(call, working_dtype(call));
  const std::string_view kind = call.choice("norm", {"MAX", "L1", "L2"});
  Value norm = reduce(Op::reduce_max, x, {1});
  if (kind == "L1") norm = sum(abs(x), {1});
  if (kind == "L2") norm = sqrt(sum(x * x, {1}));
  return reshape(cast(where(eq(norm, 0), x, x / norm), DType::f32), call.input(0).shape());
}

Value imputer(OnnxCall& call) {
  Value x = call.input(0);
  const std::vector<float> floats = floats_in(call, "imputed_value_floats");
  const Axes whole = call.integers("imputed_value_int64s").value_or(Axes());
  const double missing_float = call.real("replaced_value_float", 0);
  const int64_t missing_integer = call.integer("replaced_value_int64", 0);
  if (!is_float(x.dtype())) {
    const Value fill = per_feature(x, whole, "imputed_value_int64s");
    return where(eq(x, missing_integer), fill, x);
  }
  const Value fill = per_feature(x, floats, "imputed_value_floats");
  return where(std::isnan(missing_float) ? is_nan(x) : eq(x, missing_float), fill, x);
}

Value binarizer(OnnxCall& call) {
  return cast(gt(call.input(0), call.real("threshold", 0)), call.input(0).dtype());
}

Value array_feature_extractor(OnnxCall& call) {
  const Value x = call.input(0);
  if (x.rank() == 0) fail("it needs an axis, not {}", x.type());
  const Value picked = take(x, x.rank() - 1, flatten(call.input(1)));
  return x.rank() == 1 ? unsqueeze(picked, 0) : picked;
}

/// Each input is cut to its stated width, or filled up to it with zeros.
Value feature_vectorizer(OnnxCall& call) {
  const Axes widths = call.integers("inputdimensions").value_or(Axes());
  if (widths.size() != call.input_count() || widths.empty())
    fail("it has {} widths for {} inputs", widths.size(), call.input_count());
  Values pieces;
  for (const int64_t width : widths) {
    if (width < 0) fail("an input cannot have the width {}", width);
    const Value given = cast(call.input(pieces.size()), DType::f32);
    const Value x = as_matrix(given, given.rank() > 1 ? 1 : 0);
    pieces.push_back(pad(x, 1, 0, width - x.shape()[1], full(x, {}, 0)));
  }
  return cat(std::move(pieces), 1);
}

}  // namespace

Converters feature_converters() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
      {"ai.onnx.ml.Binarizer", binarizer},
      {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
      {"ai.onnx.ml.Imputer", imputer},
      {"ai.onnx.ml.Normalizer", normalizer},
      {"ai.onnx.ml.Scaler", scaler},
  };
}

}  // namespace supple::onnx
