// The linear models and support vector machines of `ai.onnx.ml`. They compute in f32.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/onnx/classical.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The attribute as a matrix with a row for each of `count` things, which `x` is made to match.
Value rows_like(OnnxCall& call, std::string_view name, int64_t count, Value& x) {
  const int64_t total = std::ssize(floats_in(call, name));
  if (total == 0 || total % count != 0)
    fail("the {} numbers in {} do not make {} rows", total, quote(name), count);
  x = expect_shape(x, {x.shape()[0], total / count}, "the features");
  return reshape(float_vector(call, name, total), {count, total / count});
}

Value linear_scores(OnnxCall& call, int64_t count) {
  Value x = feature_rows(call, DType::f32);
  const Value weights = rows_like(call, "coefficients", count, x);
  return matmul(x, transpose(weights));
}

Value with_intercepts(OnnxCall& call, int64_t count) {
  const Value scores = linear_scores(call, count);
  return floats_in(call, "intercepts").empty() ? scores
                                               : scores + float_vector(call, "intercepts", count);
}

Value linear_regressor(OnnxCall& call) {
  return transformed(with_intercepts(call, call.count("targets", 1)), post_transform_in(call));
}

std::vector<Datum> linear_classifier(OnnxCall& call) {
  call.attribute("multi_class");
  const ClassLabels labels(call, "classlabels_ints");
  const PostTransform how = post_transform_in(call);
  if (labels.count() == 2 && floats_in(call, "intercepts").size() == 1) {
    const Value score = with_intercepts(call, 1);
    return {labels.at(gt(select(score, 1, 0), 0)), both_scores(score, how, true)};
  }
  const Value scores = with_intercepts(call, labels.count());
  return {labels.at(best_column(scores)), transformed(scores, how)};
}

/// The squared distance of each row from each support vector, to within 1e-5 of 1 / `gamma`.
Value squared_distances(OnnxCall& call, Value x, Value vectors, double gamma) {
  const std::vector<float> numbers = floats_in(call, "support_vectors");
  const int64_t count = vectors.shape()[0].constant();
  const int64_t width = vectors.shape()[1].constant();
  std::vector<float> centre(width);
  for (size_t i = 0; i < numbers.size(); ++i)
    centre[i % width] += numbers[i] / static_cast<float>(count);
  std::vector<float> centred(numbers.size());
  std::vector<double> norms(count);
  for (size_t i = 0; i < numbers.size(); ++i) {
    centred[i] = numbers[i] - centre[i % width];
    norms[i / width] += double{centred[i]} * centred[i];
  }
  // A product is much quicker, but its terms cancel, so it serves only where they are small.
  constexpr double max_exponent = 32;
  if (!(std::abs(gamma) * std::ranges::max(norms) <= max_exponent)) {
    const Value gaps = unsqueeze(x, 2) - transpose(vectors);
    return apply(Op::reduce_sum, {gaps * gaps}, {.axes = {1}});
  }
  Graph& graph = call.graph();
  const Value y = x - constant_vector(graph, centre, DType::f32);
  const Value others = reshape(constant_vector(graph, centred, DType::f32), vectors.shape());
  const Value own = sum(y * y, {1});
  const Value distances =
      own + constant_vector(graph, norms, DType::f32) - matmul(y, transpose(others)) * 2;
  return where(eq(own, HUGE_VAL), own, distances);
}

/// The kernel of each row with each of `count` support vectors.
Value kernel_values(OnnxCall& call, int64_t count) {
  Value x = feature_rows(call, DType::f32);
  const Value vectors = rows_like(call, "support_vectors", count, x);
  const std::string_view kind = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<float> settings = floats_in(call, "kernel_params");
  if (settings.empty()) settings.resize(3);
  if (settings.size() != 3) fail("it has {} kernel parameters, not 3", settings.size());
  const double gamma = settings[0];
  if (kind == "RBF") return exp(squared_distances(call, x, vectors, gamma) * -gamma);
  const Value products = matmul(x, transpose(vectors));
  if (kind == "LINEAR") return products;
  const Value shifted = products * gamma + double{settings[1]};
  if (kind == "SIGMOID") return tanh(shifted);
  if (settings[2] == 2) return shifted * shifted;
  return settings[2] == 3 ? shifted * shifted * shifted : pow(shifted, double{settings[2]});
}

/// Without support vectors, the coefficients are those of `count` linear models.
Value scores_with_no_kernel(OnnxCall& call, int64_t count) {
  for (const char* name : {"kernel_type", "kernel_params", "support_vectors"}) call.attribute(name);
  const std::vector<float> offsets = floats_in(call, "rho");
  if (offsets.empty()) fail("the attribute \"rho\" is missing");
  return linear_scores(call, count) + double{offsets[0]};
}

Value svm_regressor(OnnxCall& call) {
  post_transform_in(call);  // ONNX Runtime applies none.
  const int64_t count = call.integer("n_supports", 0);
  const Value score = count <= 0 ? scores_with_no_kernel(call, 1)
                                 : matmul(kernel_values(call, count),
                                          unsqueeze(float_vector(call, "coefficients", count), 1)) +
                                       float_vector(call, "rho", 1);
  return call.flag("one_class") ? cast(where(gt(score, 0), 1, -1), DType::f32) : score;
}

/// The score of class i against class j, for each i < j in row-major order.
Value pair_scores(OnnxCall& call, const Axes& sizes) {
  const int64_t classes = std::ssize(sizes);
  const int64_t rivals = classes - 1;
  if (std::ranges::min(sizes) < 0) fail("its classes have [{}] support vectors", join(sizes));
  const int64_t count = std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_add);
  const Value kernels = kernel_values(call, count);
  const Value weights = transpose(
      reshape(float_vector(call, "coefficients", checked_mul(rivals, count)), {rivals, count}));
  const Value offsets = float_vector(call, "rho", classes * rivals / 2);
  if (classes == 2) return matmul(kernels, weights) + offsets;
  // What each class's vectors add to its score against each rival.
  Values shares;
  for (int64_t start = 0; const int64_t size : sizes) {
    shares.push_back(matmul(slice(kernels, 1, start, size), slice(weights, 0, start, size)));
    start += size;
  }
  Axes firsts;
  Axes seconds;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back(i * rivals + j - 1);
      seconds.push_back(j * rivals + i);
    }
  }
  const Value all = cat(std::move(shares), 1);
  const auto picked = [&](const Axes& columns) {
    return take(all, 1, constant_vector(call.graph(), columns, DType::i64));
  };
  return picked(firsts) + picked(seconds) + offsets;
}

/// The class that wins most of its pairs.
Value elected(Value scores, int64_t classes) {
  if (classes == 2) return logical_not(gt(select(scores, 1, 0), 0));
  Axes pairs;
  Axes is_first;
  for (int64_t own = 0; own < classes; ++own) {
    for (int64_t rival = 0; rival < classes; ++rival) {
      if (rival == own) continue;
      const auto [i, j] = std::minmax(own, rival);
      pairs.push_back(i * (2 * classes - i - 1) / 2 + j - i - 1);
      is_first.push_back(own == i ? 1 : 0);
    }
  }
  const auto table = [&](const Axes& numbers, DType dtype) {
    return reshape(constant_vector(scores.graph(), numbers, dtype), {classes, classes - 1});
  };
  const Value wins =
      eq(gt(take(scores, 1, table(pairs, DType::i64)), 0), table(is_first, DType::boolean));
  return best_column(apply(Op::reduce_sum, {cast(wins, DType::f32)}, {.axes = {2}}));
}

std::vector<Datum> svm_classifier(OnnxCall& call) {
  const ClassLabels labels(call, "classlabels_ints");
  const int64_t classes = labels.count();
  const PostTransform how = post_transform_in(call);
  const Axes sizes = call.integers("vectors_per_class").value_or(Axes());
  const bool has_chances = floats_in(call, "prob_a").size() + floats_in(call, "prob_b").size() > 0;
  if (std::ranges::count(sizes, 0) == std::ssize(sizes)) {
    const Value scores = scores_with_no_kernel(call, classes);
    Value winner = best_column(scores);
    if (classes == 2 && !has_chances) {
      // ONNX Runtime gives the second class any row whose higher score passes the threshold.
      const Value highest = apply(Op::reduce_max, {scores}, {.axes = {1}});
      const bool is_chance = std::ranges::min(floats_in(call, "coefficients")) >= 0;
      winner = where(is_chance ? ge(highest, 0.5) : gt(highest, 0), 1, winner);
    }
    return {labels.at(winner), transformed(scores, how)};
  }
  if (std::ssize(sizes) != classes || classes < 2)
    fail("it has support vectors for {} classes, and {} labels", sizes.size(), classes);
  const Value scores = pair_scores(call, sizes);
  const Datum label = labels.at(elected(scores, classes));
  if (!has_chances) {
    return {label, classes == 2 ? both_scores(scores, how, how != PostTransform::none)
                                : transformed(scores, how)};
  }
  const int64_t pairs = scores.shape()[1].constant();
  const Value logits =
      scores * float_vector(call, "prob_a", pairs) + float_vector(call, "prob_b", pairs);
  const Value chances = clamp(sigmoid(-logits), 1e-7, 1 - 1e-7);
  return {label, transformed(apply(Op::couple_pairs, {chances}, {.size = classes}), how)};
}

}  // namespace

Converters linear_model_converters() {
  return {
      {"ai.onnx.ml.LinearClassifier", linear_classifier},
      {"ai.onnx.ml.LinearRegressor", linear_regressor},
      {"ai.onnx.ml.SVMClassifier", svm_classifier},
      {"ai.onnx.ml.SVMRegressor", svm_regressor},
  };
}

}  // namespace supple::onnx
